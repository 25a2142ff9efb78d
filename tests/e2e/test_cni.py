"""The CNI plugin's calls, and its place on a node. test_pods.py has what a pod can then do."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
from controlling import ask, policy, reaches

from lab import EVIL4, PATIENCE_S, wait_for
from lab.node import ANNOTATIONS, Node, Pod

TRY_LATER, NOT_FILTERED = 11, 100
MAIN = {"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp"}, {"type": "portmap"}]}


@pytest.fixture
def node(box):
    made = Node(box)
    made.write("agents", policy("example.com"))
    return made


def network_of(pod):
    """Without the peer's namespace, whose number the kernel chooses anew after a move."""
    links = json.loads(pod.run("ip -j link", check=True).stdout)
    routes = json.loads(pod.run("ip -j route show table all type unicast", check=True).stdout)
    addresses = pod.run("ip -o address show scope global | cut -d/ -f1", check=True).stdout
    return (
        [(each["ifname"], each["address"], each.get("link_index")) for each in links],
        sorted((each["dst"], each.get("gateway", "")) for each in routes),
        addresses,
    )


def leftovers(node):
    kept = {path.name for path in (node.state_dir / "pods").iterdir()} - {"lock", "selected"}
    mounts = Path("/proc/thread-self/mounts").read_text().split()
    return kept | {each for each in mounts if each.startswith(str(node.state_dir))}


def served(node, daemon):
    return [each["name"] for each in ask(node.box, daemon, "status")["sandboxes"]]


def test_version_needs_no_daemon_and_no_configuration(box):
    done = box.postern(env={"CNI_COMMAND": "VERSION"}, input='{"cniVersion": "0.4.0"}', check=True)
    answer = json.loads(done.stdout)
    assert answer["cniVersion"] == "0.4.0"
    assert {"0.3.1", "0.4.0", "1.0.0", "1.1.0"} <= set(answer["supportedVersions"])


@pytest.mark.parametrize("main", ["ptp", "bridge"])
def test_the_whole_chain_adds_checks_and_deletes_however_often(box, main):
    node = Node(box, main)
    node.main["ipMasq"] = True
    node.write("agents", policy("example.com"))
    daemon = node.daemon()
    pod = Pod(node, "agents")
    assert pod.cni("CHECK")["code"] == NOT_FILTERED
    assert pod.cni("ADD") == pod.result == pod.cni("ADD")
    assert pod.main("CHECK") == {} == pod.cni("CHECK")
    assert served(node, daemon) == [pod.sandbox]
    assert reaches(pod, "example.com")
    assert pod.addresses[0] in box.run("iptables-save", check=True).stdout

    box.witness.clear()
    assert pod.cni("DEL") == {}
    assert not reaches(pod, EVIL4, "-k")
    assert not box.witness.packets(EVIL4)
    pod.delete()
    assert pod.cni("DEL", CNI_NETNS="", CNI_ARGS="") == {}
    assert (served(node, daemon), leftovers(node)) == ([], set())
    assert pod.addresses[0] not in box.run("iptables-save", check=True).stdout
    assert "veth" not in box.run("ip link", check=True).stdout


def test_concurrent_calls_serve_each_pod_once(node, box):
    daemon = node.daemon()
    pods = [Pod(node, "agents") for _ in range(6)]
    calls = [(pod, box.spawn(pod.cni, "ADD")) for pod in 3 * pods]
    assert all(call.result(3 * PATIENCE_S) == pod.result for pod, call in calls)
    assert sorted(served(node, daemon)) == sorted(pod.sandbox for pod in pods)
    assert all(reaches(pod, "example.com") for pod in pods)
    calls = [box.spawn(pod.cni, "DEL") for pod in 3 * pods]
    assert all(call.result(3 * PATIENCE_S) == {} for call in calls)
    assert (served(node, daemon), leftovers(node)) == ([], set())


def test_other_pods_and_containers_are_left_alone(node):
    node.daemon()
    for pod, variables in (Pod(node, "other"), {}), (Pod(node, "agents"), {"CNI_ARGS": ""}):
        before = network_of(pod)
        assert pod.cni("ADD", **variables) == pod.result
        assert pod.cni("CHECK", **variables) == {}
        assert network_of(pod) == before
        assert reaches(pod, "evil.example.net")
    assert not leftovers(node)


def test_without_a_daemon_only_pods_that_it_would_leave_alone_start(node):
    assert Pod(node, "other").cni("ADD")["code"] == TRY_LATER
    daemon = node.daemon()
    node.write("late", policy())
    wait_for(lambda: "late" in (node.state_dir / "pods/selected").read_text(), "the list")
    daemon.stop(signal.SIGKILL)
    assert reaches(node.pod("agent"), "evil.example.net")
    for pod in Pod(node, "agents"), Pod(node, "late"), Pod(node, "other", policy="any"):
        refusal = pod.cni("ADD")
        assert (refusal["code"], "not running" in refusal["msg"]) == (TRY_LATER, True)


@pytest.mark.parametrize("stage", ["policy", "pin", "record", "second-link"])
def test_a_failed_add_leaves_nothing_behind_and_can_be_tried_again(node, stage):
    daemon = node.daemon()
    pod = Pod(node, "agents")
    obstacle = node.state_dir / "pods" / f"{pod.id}.{'gate' if stage == 'pin' else 'json'}"
    if stage == "policy":
        node.write("agents", "version: 1\nalow: [example.com]\n")
    elif stage == "second-link":
        pod.ip(f"link add net1 type veth peer name spare netns {node.box.path}")
    else:
        obstacle.mkdir()
    before = network_of(pod)
    causes = {"policy": "agents.yaml:2", "pin": "keep the gate", "second-link": "net1"}
    assert causes.get(stage, "record") in pod.cni("ADD")["msg"]
    if obstacle.exists():
        obstacle.rmdir()
    assert (network_of(pod), served(node, daemon), leftovers(node)) == (before, [], set())

    node.write("agents", policy("example.com"))
    pod.run("ip link delete net1")
    assert pod.cni("ADD") == pod.result
    assert reaches(pod, "example.com")


@pytest.mark.parametrize(
    "name",
    ["../other", "x/../other", "/etc/passwd", "a.b", "", "wide\0", "WIDE", "wide\n", "w" * 9000],
    ids=lambda name: ascii(name[:12]),
)
def test_a_hostile_annotation_names_no_file(node, name):
    for file in "other", "agents.wide", "agents.a.b":
        node.write(file, policy("*"))
    node.daemon()
    assert "postern/policy takes" in Pod(node, "agents", policy=name).cni("ADD")["msg"]


def test_an_annotation_without_a_file_gets_no_other_policy(node):
    node.daemon()
    for namespace in "agents", "other":
        refusal = Pod(node, namespace, policy="typo").cni("ADD")
        assert refusal["msg"] == f"there is no policy {namespace}.typo.yaml"


def test_bad_calls_name_their_cause(node, box):
    node.daemon()
    pod = Pod(node, "agents")
    for config, variables, code, cause in [
        ({"cniVersion": "0.2.0"}, {}, 1, "cniVersion"),
        ({"prevResult": None}, {}, 7, "prevResult"),
        ({"stateDir": "state"}, {}, 7, "absolute"),
        ({}, {"CNI_CONTAINERID": "../x"}, 4, "CNI_CONTAINERID"),
        ({}, {"CNI_NETNS": "/nowhere"}, 4, "CNI_NETNS"),
        ({}, {"CNI_NETNS": box.path}, NOT_FILTERED, "node's own"),
        ({}, {"CNI_IFNAME": "eth9"}, NOT_FILTERED, "second link"),
        ({}, {"CNI_ARGS": "K8S_POD_NAMESPACE=agents.wide;K8S_POD_NAME=a"}, NOT_FILTERED, "name"),
    ]:
        refusal = pod.cni("ADD", config, **variables)
        assert (refusal["code"], cause in refusal["msg"]) == (code, True), refusal
    assert json.loads(box.postern(env={"CNI_COMMAND": "ADD"}, input="{").stdout)["code"] == 6
    assert not leftovers(node)
    noisy = {"runtimeConfig": {ANNOTATIONS: {"other": "\0" + "x" * 250_000}}}
    assert pod.cni("ADD", noisy) == pod.result


def test_a_gate_that_gets_no_del_goes_with_its_pods_link(node, box):
    daemon = node.daemon()
    pod = node.pod("agents")
    assert pod.main("DEL") == {}
    wait_for(lambda: not leftovers(node), "the gate's end")
    assert served(node, daemon) == []
    assert "veth" not in box.run("ip link", check=True).stdout


class Places:
    def __init__(self, node):
        self.node, self.conf, self.bin = node, node.dir / "net.d", node.dir / "bin"
        self.conf.mkdir()
        self.bin.mkdir()
        self.options = "--conf-dir", self.conf, "--bin-dir", self.bin

    def types(self, name):
        return [each["type"] for each in json.loads((self.conf / name).read_text())["plugins"]]

    def cni(self, verb):
        return self.node.postern("cni", verb, *self.options)


@pytest.fixture
def places(node):
    return Places(node)


def test_the_installed_plugin_needs_no_library_of_the_nodes_and_goes_again(node, box, places):
    for name in "10-main.conflist", "20-unused.conflist":
        (places.conf / name).write_text(json.dumps(MAIN))
    assert places.cni("install").returncode == 0
    assert places.cni("install").stderr == ""
    assert places.types("10-main.conflist") == ["ptp", "portmap", "postern"]
    assert places.types("20-unused.conflist") == ["ptp", "portmap"]
    plugin = json.loads((places.conf / "10-main.conflist").read_text())["plugins"][-1]
    assert plugin["stateDir"] == str(node.state_dir)
    assert plugin["capabilities"] == {ANNOTATIONS: True}
    bare = f"mount -t tmpfs none /usr && exec {places.bin}/postern"
    done = box.run(["unshare", "--mount", "sh", "-c", bare], env={"CNI_COMMAND": "VERSION"})
    assert "supportedVersions" in done.stdout, done.stderr

    node.plugin = places.bin / "postern"
    daemon = node.daemon()
    pod = node.pod("agents")
    assert reaches(pod, "example.com")
    daemon.stop()
    assert places.cni("remove").returncode == 0
    node.plugin = Path("postern")
    assert json.loads((places.conf / "10-main.conflist").read_text()) == MAIN
    assert not os.listdir(places.bin)
    assert "veth" not in box.run("ip link", check=True).stdout


def test_the_installer_puts_the_plugin_back(node, box, places):
    assert "no CNI configuration" in places.cni("install").stderr
    command = ["postern", "cni", "install", "--watch", *places.options]
    installer = box.popen(command, stderr=subprocess.PIPE)
    assert "waiting" in installer.stderr.readline()

    def has_plugin(name):
        return (places.conf / name).exists() and "postern" in (places.conf / name).read_text()

    for text in json.dumps(MAIN), json.dumps(MAIN)[:40], json.dumps(MAIN):
        (places.conf / "10-main.conflist").write_text(text)
    wait_for(lambda: has_plugin("10-main.conflist"), "the plugin")
    (places.conf / "05-new.conf").write_text('{"cniVersion": "0.3.1", "name": "n", "type": "ptp"}')
    wait_for(lambda: not (places.conf / "05-new.conf").exists(), "a list")
    assert places.types("05-new.conflist") == ["ptp", "postern"]
    (places.bin / "postern").unlink()
    wait_for((places.bin / "postern").exists, "the program")

    remover = box.spawn(places.cni, "remove")
    installer.terminate()
    assert (installer.wait(PATIENCE_S), remover.result(PATIENCE_S).returncode) == (0, 0)
    assert not has_plugin("05-new.conflist") and not has_plugin("10-main.conflist")


def test_the_installer_has_only_a_pod_that_waits_with_no_gate_restarted(node, box, places):
    node.daemon()
    wait, running, exited = "postern-wait", 1, 2
    containers = [
        ["stuck", wait, running, 7, 0],
        [node.pod("agents").id, wait, running, 60, 0],
        ["new", wait, running, 0, 0],
        ["tried-before", wait, running, 30, 3],
        ["passed", wait, exited, 60, 0],
        ["unfiltered", "postern-waiter", running, 60, 0],
        ["../escape", wait, running, 60, 0],
        ["early", wait, running, 7, 0],
    ]
    script, cri = Path(__file__).with_name("cri_peer.py"), node.dir / "cri"
    runtime = box.popen(
        ["/usr/bin/python3", script, cri, json.dumps(containers)], stdout=subprocess.PIPE
    )
    assert runtime.stdout.readline() == "ready\n"
    (places.conf / "10-main.conflist").write_text(json.dumps(MAIN))
    options = *places.options, "--state-dir", node.state_dir, "--cri-socket", cri
    installer = box.popen(
        ["postern", "cni", "install", "--watch", *options], stderr=subprocess.PIPE
    )
    calls = [runtime.stdout.readline().strip() for _ in range(6)]
    assert calls == ["listed", "stuck", "early", "listed", "stuck", "listed"]
    installer.terminate()
    said = installer.stderr.read()
    assert said.count("it is stuck") == said.count("stopped the pod sandbox early") == 1, said
