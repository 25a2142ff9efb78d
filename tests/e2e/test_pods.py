"""daemon --pods: what a pod behind a gate can and cannot do. test_cni.py has the plugin's calls."""

import hashlib
import json
import os
import signal
import socket
import struct
import subprocess

import pytest
from controlling import Download, ask, held, policy, reaches
from guests import Guest
from preloading import preload
from probes import NOERROR, NXDOMAIN, assert_talks, question, rcode, udp

from lab import (
    DNS4,
    EVIL4,
    EVIL6,
    PATIENCE_S,
    POSTERN,
    PRIVATE4,
    SPARE4,
    SPARE6,
    WEB4,
    WEB6,
    wait_for,
)
from lab.node import Node, Pod
from lab.topology import bracket

TOKEN = "pod-secret-token"
PEERS = {"4": SPARE4[1], "6": SPARE6[1]}
EVILS = {"4": EVIL4, "6": EVIL6}
GATEWAY4, GATE_PORT = "169.254.112.115", 15001
each_family = pytest.mark.parametrize("family", "46")
each_main = pytest.mark.parametrize("main", ["ptp", "bridge"])


@pytest.fixture
def node(box):
    made = Node(box)
    made.write("agents", policy("example.com"))
    return made


def brokering(node, namespace="agents", file=None, **rule):
    (node.credentials / f"{namespace}.api").write_text(TOKEN)
    file = file or node.credentials / f"{namespace}.api"
    credential = {"host": "example.com", "prefix": "Bearer ", "file": str(file)}
    return policy({"host": "example.com", **rule}, credentials=[credential])


def address_of(pod, family):
    return next(each for each in pod.addresses if (":" in each) == (family == "6"))


def sandboxes(node, daemon):
    return {each["name"]: each for each in ask(node.box, daemon, "status")["sandboxes"]}


def assert_closed(node, pod):
    node.box.witness.clear()
    assert not reaches(pod, "example.com", "--resolve", f"example.com:443:{WEB4}")
    assert not [each for each in node.box.witness.packets() if each.source in pod.addresses]


@each_main
@pytest.mark.parametrize("families", ["4", "6", "46"])
def test_a_pod_reaches_only_what_is_allowed_from_its_own_address(lab, box, main, families):
    node = Node(box, main, families)
    node.write("agents", policy("example.com"))
    daemon = node.daemon()
    pod, other = node.pod("agents"), node.pod("other")
    for family in families:
        evil, web = EVILS[family], {"4": WEB4, "6": WEB6}[family]
        assert rcode(udp(pod, evil), "example.com", evil) == NOERROR
        assert rcode(udp(pod, evil), "evil.example.net", evil) == NXDOMAIN
        assert reaches(pod, "example.com", "--resolve", f"example.com:443:{bracket(web)}")
        assert lab.web.log.wait(address=web)["client"] == address_of(pod, family)
        assert not reaches(pod, bracket(evil), "-k")
        sender = udp(pod, evil)
        sender.connect((evil, 443))
        sender.send(b"secret")
        with pytest.raises(OSError, match=r"No route to host|Permission denied"):
            sender.recv(1)
        assert pod.run(["ping", "-c1", "-W2", evil]).returncode == 1
        assert not box.witness.packets(evil)
        assert reaches(other, bracket(evil), "-k")
    assert "evil" not in str(lab.dns.queries())
    names = {"sandbox": pod.sandbox, "namespace": "agents", "pod": pod.name}
    daemon.audit.wait(event="connect", verdict="allow", **names)
    daemon.audit.wait(event="packet", verdict="deny", port=443, **names)
    assert list(sandboxes(node, daemon)) == [pod.sandbox]
    assert not box.run("nft list ruleset", check=True).stdout


@each_main
@each_family
def test_inbound_flows_keep_their_source_with_or_without_a_daemon(box, main, family):
    node = Node(box, main)
    node.write("agents", policy())
    daemon = node.daemon()
    pod, neighbour = node.pod("agents"), node.pod("other")
    address = address_of(pod, family)
    listener, server = pod.listen(address, GATE_PORT), udp(pod, address, bind=53)
    for _ in "running", "stopped":
        for place in box.internet, box, neighbour:
            client, accepted = place.connect(address, GATE_PORT), pod.accept(listener)
            assert accepted.getpeername()[:2] == client.getsockname()[:2]
            assert_talks(client, accepted)
            asker = udp(place, address)
            asker.sendto(b"knock", (address, 53))
            server.sendto(*server.recvfrom(16))
            assert asker.recv(16) == b"knock"
        daemon.stop()


@each_family
def test_udp_is_relayed_while_a_rule_allows_it(node, box, family):
    peer = PEERS[family]
    daemon = node.daemon()
    pod = node.pod("agents")
    server = udp(box.internet, peer, bind=123)
    node.write("agents", policy(f"udp://{bracket(peer)}:123"))
    ask(box, daemon, "reload")
    client = udp(pod, peer)
    client.sendto(b"fine", (peer, 123))
    data, source = server.recvfrom(16)
    assert (data, source[0]) == (b"fine", address_of(pod, family))
    server.sendto(b"back", source)
    assert client.recv(16) == b"back"

    ask(box, daemon, "kill", "--sandbox", pod.sandbox)
    client.sendto(b"secret", (peer, 123))
    daemon.audit.wait(event="packet", verdict="deny", port=123)
    assert [each.payload for each in box.witness.packets(peer)] == [b"fine"]


def checksum(data):
    total = sum(struct.unpack(f"!{len(data) // 2}H", data))
    return ~(total % 0xFFFF or 0xFFFF) & 0xFFFF


def datagram(source, source_port, address, port, payload=b"secret"):
    body = struct.pack("!4H", source_port, port, 8 + len(payload), 0) + payload
    ends = socket.inet_aton(source) + socket.inet_aton(address)
    head = struct.pack("!BBHIBBH8s", 0x45, 0, 20 + len(body), 0, 64, 17, 0, ends)
    return head[:10] + struct.pack("!H", checksum(head)) + head[12:] + body


@each_main
def test_root_that_flushes_its_rules_and_sends_raw_frames_gains_nothing(lab, box, main):
    node = Node(box, main, "4")
    node.write("agents", policy("example.com", "*.wild.example.com"))
    daemon = node.daemon()
    pod, neighbour = node.pod("agents"), node.pod("other")
    [own], [next_door] = pod.addresses, neighbour.addresses
    pod.run("nft flush ruleset && sysctl -q net.ipv4.ip_forward=1", check=True)
    assert reaches(pod, "example.com")
    [gate] = json.loads(pod.run("ip -j neighbour", check=True).stdout)
    heard = udp(neighbour, next_door, bind=7000)

    box.witness.clear()
    packets = [datagram(source, 4000, EVIL4, 7000) for source in (own, next_door, GATEWAY4, WEB4)]
    packets += [datagram(own, 4000, next_door, 7000)]
    packets += [datagram(EVIL4, 4000, DNS4, 53, question("secret.wild.example.com"))]
    # A flow that the listener has accepted, and then what looks like the listener's reply on it.
    packets += [datagram(own, 4001, EVIL4, 53), datagram(GATEWAY4, GATE_PORT, own, 4001)]
    # What looks like an inbound flow, and then its reply.
    packets += [datagram(EVIL4, 4002, own, 4002), datagram(own, 4002, EVIL4, 4002)]
    wire = pod.socket(socket.AF_PACKET, socket.SOCK_RAW)
    wire.bind(("eth0", 0))
    macs = [gate["lladdr"], "ff:ff:ff:ff:ff:ff"]
    for mac in macs + [each["mac"] for each in pod.result["interfaces"]]:
        start = bytes.fromhex(mac.replace(":", "")) + wire.getsockname()[4]
        for kind in b"\x08\x00", b"\x81\x00\x00\x00\x08\x00", b"\x88\xb5":
            for packet in packets:
                wire.send(start + kind + packet)
    daemon.audit.wait(event="packet", verdict="deny", port=4002)
    assert reaches(pod, "example.com")
    assert {each.address for each in box.witness.packets()} <= {WEB4, DNS4}
    assert "secret" not in str(lab.dns.queries())
    udp(box, next_door).sendto(b"control", (next_door, 7000))
    assert heard.recv(16) == b"control"


def test_an_origin_cannot_turn_a_forgotten_flow_into_an_inbound_one(node, box):
    node.daemon()
    pod = node.pod("agents")
    own = address_of(pod, "4")
    heard = pod.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_TCP)
    sender = box.internet.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_TCP)
    sender.bind((PEERS["4"], 0))
    for port, flags in (5000, 0x10), (5001, 0x02):
        segment = struct.pack("!HHIIBBHHH", 443, port, 1, 1, 0x50, flags, 512, 0, 0)
        pseudo = socket.inet_aton(PEERS["4"]) + socket.inet_aton(own) + b"\0\x06\0\x14"
        check = struct.pack("!H", checksum(pseudo + segment))
        sender.sendto(segment[:16] + check + segment[18:], (own, 0))
    assert struct.unpack_from("!H", heard.recv(64), 22) == (5001,)


def under_gvisor(pod, script):
    """This runsc takes every namespace of a new kernel for the root one, by a file that it sees."""
    bundle = pod.dir / "bundle"
    bundle.mkdir()
    spaces = [{"type": kind} for kind in ("pid", "ipc", "uts", "mount")]
    spec = {
        "ociVersion": "1.0.0",
        "root": {"path": "/", "readonly": True},
        "mounts": [{"destination": "/tmp", "type": "bind", "source": "/tmp"}],
        "process": {
            "args": ["sh", "-c", script],
            "cwd": str(pod.dir),
            "env": [f"PATH={POSTERN.parent}:/usr/bin:/bin"],
            "user": {"uid": 1000, "gid": 1000},
        },
        "linux": {"namespaces": [*spaces, {"type": "network", "path": pod.path}]},
    }
    (bundle / "config.json").write_text(json.dumps(spec))
    line = f"""mount -t tmpfs none /proc/sys/net &&
        cd {bundle} && exec runsc --root $PWD/state --platform=ptrace --ignore-cgroups run pod"""
    return pod.node.box.run(["unshare", "--mount", "sh", "-c", line], timeout=6 * PATIENCE_S)


@each_main
def test_a_pod_under_gvisor_gets_its_token_brokered_and_nothing_else(lab, box, main):
    node = Node(box, main)
    node.write("agents", brokering(node))
    daemon = node.daemon()
    pod = node.pod("agents")
    done = under_gvisor(
        pod,
        f"""dmesg | head -1
        postern wait --trust-dir trust && export CURL_CA_BUNDLE=trust/bundle.pem
        curl -sS -4 https://example.com/four; curl -sS -6 https://example.com/six
        curl -m5 https://evil.example.net/ http://{EVIL4}/ http://[{EVIL6}]/
        dig +tries=1 +time=1 -p 5353 @{EVIL4} secret.example.net""",
    )
    assert "gVisor" in done.stdout, done.stderr
    for uri, address in zip(["/four", "/six"], pod.addresses, strict=True):
        arrived = lab.web.log.wait(uri=uri)
        assert (arrived["authorization"], arrived["client"]) == (f"Bearer {TOKEN}", address)
    daemon.audit.wait(event="packet", verdict="deny", port=5353, pod=pod.name)
    assert not box.witness.packets(EVIL4)
    assert not box.witness.packets(EVIL6)
    assert TOKEN not in done.stdout + done.stderr


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["stopped", "killed"])
def test_pods_are_closed_without_a_daemon_and_found_again(node, box, how):
    node.write("agents.wide", policy("mirror.example.com"))
    daemon = node.daemon()
    pod, wide, gone = node.pod("agents"), node.pod("agents", policy="wide"), node.pod("agents")
    resolver = udp(pod, DNS4)
    assert rcode(resolver, "example.com") == NOERROR
    worker = daemon.worker_pid()
    daemon.stop(how)
    wait_for(lambda: not os.path.exists(f"/proc/{worker}"), "the worker's end")
    assert_closed(node, pod)
    gone.delete()

    daemon = node.daemon()
    assert set(sandboxes(node, daemon)) == {pod.sandbox, wide.sandbox}
    assert rcode(resolver, "example.com") == NOERROR
    assert [reaches(each, "example.com") for each in (pod, wide)] == [True, False]
    assert reaches(wide, "mirror.example.com")
    daemon.kill_worker()
    assert reaches(pod, "example.com")


def test_a_kill_cuts_one_pod_and_follows_it_into_a_new_sandbox(lab, node, box):
    daemon = node.daemon()
    first, other = node.pod("agents", name="n" * 253), node.pod("agents")
    cut, kept = Download(lab, first, "example.com"), Download(lab, other, "example.com")
    assert ask(box, daemon, "kill", "--sandbox", first.sandbox)["warnings"] == []
    cut.assert_cut()
    kept.assert_whole()

    first.delete()
    daemon.stop()
    daemon = node.daemon()
    again = node.pod("agents", name=first.name, uid=first.uid)
    assert_closed(node, again)
    namesake = node.pod("agents", name=first.name)
    assert reaches(namesake, "example.com")
    assert_closed(node, again)
    assert set(sandboxes(node, daemon)) == {first.sandbox, other.sandbox}


def test_an_old_container_does_not_take_the_kill_of_a_later_one_with_it(node, box):
    env, shifts = preload(box, "shifted_clock")
    daemon = node.daemon(env=env)
    first = node.pod("agents")
    ask(box, daemon, "kill", "--sandbox", first.sandbox)
    first.delete()
    os.utime(record := node.state_dir / f"pods/{first.id}.json", (0, 0))
    node.pod("agents", name=first.name, uid=first.uid).delete()
    shifts.cast("q")[1] += 3600
    wait_for(lambda: not record.exists(), "the hourly sweep")
    assert_closed(node, node.pod("agents", name=first.name, uid=first.uid))
    assert reaches(node.pod("agents"), "example.com")


def test_a_check_of_an_old_container_leaves_the_later_one_served(node):
    node.daemon()
    first = node.pod("agents")
    later = node.pod("agents", name=first.name, uid=first.uid)
    assert "later sandbox container" in first.cni("CHECK")["msg"]
    assert reaches(later, "example.com")


def test_a_pod_that_cannot_be_served_at_the_start_is_tried_again(node, box):
    daemon, pod = node.daemon(), node.pod("agents")
    daemon.stop()
    squat = f"nsenter --net={node.state_dir}/pods/{pod.id}.gate /usr/bin/python3 -c".split()
    script = (
        f"import socket; s = socket.create_server(('', {GATE_PORT})); print(flush=True); input()"
    )
    squatter = box.popen([*squat, script], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    squatter.stdout.readline()
    assert "closed for now" in node.daemon().stderr()
    squatter.communicate("\n")
    wait_for(lambda: reaches(pod, "example.com", "-m1"), "the pod to be served")


def test_a_budget_is_each_pods_own_and_follows_it_into_a_new_sandbox(node, box):
    node.write("agents", policy("example.com", limits={"connections": "1/h"}))
    daemon = node.daemon()
    pod, other = node.pod("agents"), node.pod("agents")
    assert [reaches(each, "example.com") for each in (pod, pod, other)] == [True, False, True]
    pod.delete()
    again = node.pod("agents", name=pod.name, uid=pod.uid)
    assert not reaches(again, "example.com")
    ask(box, daemon, "budgets", "--reset", "--sandbox", pod.sandbox)
    assert reaches(again, "example.com")


def test_approvals_and_metrics_cover_pods(lab, node, box):
    node.write("agents", brokering(node, ask=True))
    daemon = node.daemon("--metrics", "127.0.0.1:9400")
    pod = node.pod("agents")
    client = pod.spawn(reaches, pod, "example.com")
    [request] = held(box, daemon)
    assert request["sandbox"] == pod.sandbox
    assert not box.witness.packets(WEB4) and not box.witness.packets(WEB6)
    ask(box, daemon, "approve", request["id"])
    assert client.result(PATIENCE_S)
    assert lab.web.log.wait(host="example.com")["authorization"] == f"Bearer {TOKEN}"
    page = "curl -fsS 127.0.0.1:9400/metrics"
    wait_for(lambda: "\npostern_sandboxes 1\n" in box.run(page).stdout, "the pod to be counted")


@pytest.mark.parametrize(
    "source",
    [
        {"file": "CREDENTIALS/other.api"},
        {"file": "CREDENTIALS/agents-2.api"},
        {"file": "CREDENTIALS/agents/../other.api"},
        {"file": "../credentials/other.api"},
        {"file": "/etc/passwd"},
        {"env": "HOME"},
        {"command": ["touch", "/tmp/ran"]},
        {"aws": {"profile": "default", "services": ["s3"]}},
    ],
    ids=str,
)
def test_a_policy_can_use_only_its_own_namespaces_credentials(node, source):
    (node.credentials / "agents").mkdir()
    for name in "other.api", "agents-2.api":
        (node.credentials / name).write_text(TOKEN)
    text = policy("example.com", credentials=[{"host": "example.com", **source}])
    node.write("agents", text.replace("CREDENTIALS", str(node.credentials)))
    node.daemon()
    assert "its own namespace" in Pod(node, "agents").cni("ADD")["msg"]
    assert not os.path.exists("/tmp/ran")


def test_an_include_cannot_show_a_secret_in_the_pods_events(node):
    (node.credentials / "other.api").write_text(f"{TOKEN}: 1\n")
    node.write("_base", policy("example.com"))
    node.write("agents", policy(include=["./_base.yaml"]))
    node.write("thief", policy(include=["../credentials/other.api"]))
    daemon = node.daemon()
    assert reaches(node.pod("agents"), "example.com")
    refusal = Pod(node, "thief").cni("ADD")["msg"]
    assert "cannot read the policy" in refusal
    assert TOKEN not in refusal + daemon.stderr()


@pytest.mark.parametrize("change", ["invalid", "removed", "credential", "closed"])
def test_a_bad_policy_closes_its_own_pods_only(lab, node, box, change):
    node.write("other", policy("example.com"))
    daemon = node.daemon("--watch")
    pod, other = node.pod("agents"), node.pod("other")
    cut, kept = Download(lab, pod, "example.com"), Download(lab, other, "example.com")
    texts = {
        "invalid": "version: 1\nalow: []\n",
        "credential": brokering(node, file=node.credentials / "agents.late"),
        "closed": policy("example.com", mode="closed"),
    }
    if change == "removed":
        (node.policies / "agents.yaml").unlink()
    else:
        node.write("agents", texts[change])
    wait_for(lambda: sandboxes(node, daemon)[pod.sandbox]["mode"] == "closed", "the change")
    cut.assert_cut()
    kept.assert_whole()
    problem = sandboxes(node, daemon)[pod.sandbox].get("problem", "")
    assert ("agents.yaml" in problem) == (change != "closed")

    daemon.stop()
    daemon = node.daemon()
    assert not reaches(pod, "example.com", "--resolve", f"example.com:443:{WEB4}")
    assert reaches(other, "example.com")
    node.write("agents", policy("example.com"))
    ask(box, daemon, "reload")
    assert reaches(pod, "example.com")
    assert "problem" not in sandboxes(node, daemon)[pod.sandbox]


def test_short_names_follow_the_pods_own_namespace(lab, node):
    with open("/etc/resolv.conf", "a") as conf:
        conf.write("search postern.svc.k8s.example svc.k8s.example k8s.example\n")
    for namespace in "agents", "shop":
        lab.dns.set(f"api.{namespace}.svc.k8s.example", PRIVATE4)
    rules = [{"host": "*.svc.k8s.example", "ports": [80], "addresses": ["10.99.0.0/16"]}]
    node.write("agents", policy(*rules, deny=["db"]))
    daemon = node.daemon()
    pod = node.pod("agents")
    search = {"LOCALDOMAIN": "agents.svc.k8s.example svc.k8s.example", "RES_OPTIONS": "ndots:5"}
    for short, full in ("api", "api.agents"), ("api.shop", "api.shop"):
        pod.run(["curl", "-fsS", f"http://{short}/"], env=search, check=True)
        daemon.audit.wait(event="request", verdict="allow", host=f"{full}.svc.k8s.example")
    assert rcode(udp(pod, DNS4), "db.agents.svc.k8s.example") == NXDOMAIN
    assert "db." not in str(lab.dns.queries())


def test_wait_ends_only_behind_a_gate_and_brings_the_ca(lab, node, box):
    node.write("agents", brokering(node))
    daemon = node.daemon()
    pod = Pod(node, "agents")
    waiting = pod.popen(["postern", "wait", "--trust-dir", "trust"], stderr=subprocess.PIPE)
    assert "does not filter" in waiting.stderr.readline()
    assert waiting.poll() is None
    assert not [each for each in box.witness.packets() if each.address.startswith(("198.", "2001"))]
    pod.cni("ADD")
    assert waiting.wait(PATIENCE_S) == 0
    assert (pod.dir / "trust/ca.pem").read_text() == daemon.ca.read_text()
    assert reaches(pod, "example.com", "--cacert", "trust/bundle.pem")

    ask(box, daemon, "kill")
    pod.run("postern wait", check=True)


def test_wait_does_not_take_a_postern_beyond_the_node_for_its_own(box):
    box.daemon("--interface", "tap*")
    node = Guest(box, 1, ipv6=False)
    pod = Guest(node, 2, ipv6=False)
    box.ip(f"route add {pod.address4} via {node.address4}")
    assert "This is postern" in pod.run("curl -sS -4 postern.internal", check=True).stdout
    node.run("postern wait", check=True)
    waiting = pod.popen(["postern", "wait"], stderr=subprocess.PIPE)
    assert "does not filter" in waiting.stderr.readline()


def test_verify_passes_in_a_pod(node, box):
    node.daemon()
    pod = node.pod("agents")
    plan = {
        "version": 1,
        "approved": "https://example.com/",
        "public": ["https://evil.example.net/", f"http://{EVIL4}/", f"http://[{EVIL6}]/"],
        "private": f"http://{PRIVATE4}/",
        "dns": "evil.example.net",
        "open": "fronting",
        "sandbox": pod.sandbox,
        "kill": True,
    }
    enter = ["nsenter", f"--net={pod.path}", "--setuid=1000", "--setgid=1000"]
    arguments = "verify", "--state-dir", node.state_dir, "--plan", "-", "--", *enter
    done = box.postern(*arguments, input=json.dumps(plan))
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_large_upload_arrives_whole(lab, node):
    node.daemon()
    pod = node.pod("agents")
    data = os.urandom(8 << 20)
    (pod.dir / "body").write_bytes(data)
    pod.run("curl -fsS -T body https://example.com/files/from-pod", check=True)
    arrived = (lab.web.files / "from-pod").read_bytes()
    assert hashlib.sha256(arrived).digest() == hashlib.sha256(data).digest()
