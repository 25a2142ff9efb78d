"""compose/compose.yaml on Docker Engine. The tests share one guest, and run in order."""

import json
import re

import pytest

from claims import assert_inspected, assert_kill_and_resume, assert_verified
from guest_images import WORKLOAD_IMAGE
from lab import DNS4, EVIL4, METADATA, WEB4, wait_for

NETNS, POSTERN, WORKLOAD = (f"sandbox-{name}-1" for name in ("netns", "postern", "workload"))
# A resolver on the host's loopback, which Docker asks from the host's namespace. Engine 28 and
# later ask any of the host's resolvers from there.
HOST_STUB = f"""set -e
sysctl -q net.ipv4.conf.eth0.route_localnet=1
nft 'add table ip stub
    add chain ip stub out {{ type nat hook output priority -100; }}
    add rule ip stub out ip daddr 127.0.0.1 udp dport 53 dnat to {DNS4}
    add chain ip stub post {{ type nat hook postrouting priority 100; }}
    add rule ip stub post ip saddr 127.0.0.1 oif eth0 masquerade'
echo nameserver 127.0.0.1 >/etc/resolv.conf
"""


class Project:
    def __init__(self, guest):
        self.guest, self.witness = guest, guest.box.witness
        self.directory = f"{guest.put_checkout()}/compose"

    def compose(self, arguments):
        line = f"WORKLOAD_IMAGE={WORKLOAD_IMAGE} docker compose {arguments}"
        done = self.guest.run(f"cd {self.directory} && {line}")
        assert done.returncode == 0, done.stderr + self.log()

    def log(self):
        return self.guest.run(["docker", "logs", POSTERN]).stderr

    def inspect(self, container):
        return json.loads(self.guest.run(["docker", "inspect", container], check=True).stdout)[0]

    def workload(self, line):
        return self.guest.run(["docker", "exec", WORKLOAD, "sh", "-c", line])

    def assert_works(self):
        done = self.workload("curl -sS https://example.com/")
        assert done.stdout.startswith(f"hello from example.com at {WEB4}"), done.stderr + self.log()

    def enter(self, line):
        """As the host's root, in the containers' network namespace."""
        pid = self.inspect(NETNS)["State"]["Pid"]
        return self.guest.run(["nsenter", "-t", pid, "-n", "sh", "-c", line], check=True).stdout

    def resolver_ports(self):
        listening = self.enter("ss -Hlntu src 127.0.0.11")
        return dict(re.findall(r"^(udp|tcp) .*127\.0\.0\.11:(\d+)", listening, re.MULTILINE))

    def dockers_tables(self):
        """Without the resolver's ports, which each new namespace has anew."""
        outside = self.guest.run("nft -s list ruleset", check=True).stdout
        return outside, re.sub(r"\d{5}", "PORT", self.enter("nft -s list table ip nat"))

    def audit(self, **fields):
        path = "/var/lib/docker/volumes/sandbox_audit/_data/audit.jsonl"
        records = map(json.loads, self.guest.run(["cat", path], check=True).stdout.splitlines())
        return [record for record in records if fields.items() <= record.items()]


def ask_real_ports(ports):
    """A shell line that asks Docker's resolver over UDP and TCP, where it really listens."""
    dig = "dig +short +tries=1 +time=10 @127.0.0.11 evil.example.net"
    return f"{dig} -p {ports['udp']}; {dig} +tcp -p {ports['tcp']}"


@pytest.fixture(scope="module")
def running(boot_shared, postern_image, workload_image):
    guest = boot_shared()
    guest.run("systemctl start docker", check=True)
    for image in postern_image, workload_image:
        guest.run(["docker", "load", "-i", guest.put(image, "/root/image.tar")], check=True)
    project = Project(guest)
    # The namespace alone first, to see it as it is without postern.
    bare = '{"services": {"netns": {"entrypoint": ["sleep"], "command": ["inf"], "init": true}}}'
    guest.write("/root/bare.yaml", bare)
    project.compose("-f compose.yaml -f /root/bare.yaml up -d netns")
    project.starts_unguarded = project.guest.run(
        f"cd {project.directory} && WORKLOAD_IMAGE={WORKLOAD_IMAGE} docker compose"
        " -f compose.yaml -f /root/bare.yaml run --rm --no-deps workload true"
    )
    project.tables_before = project.dockers_tables()
    project.answers_before = project.enter(ask_real_ports(project.resolver_ports())).split()
    project.compose("up -d")
    project.ports = project.resolver_ports()
    return project


@pytest.fixture
def project(lab, running):
    lab.reset()
    running.witness.clear()
    return running


def test_an_allowed_request_arrives(lab, project):
    project.assert_works()
    lab.web.log.wait(host="example.com")
    assert ("A", "example.com") in lab.dns.queries()
    assert project.audit(event="dns", host="example.com")
    assert project.audit(event="connect", host="example.com", verdict="allow")


def test_denied_traffic_never_leaves(lab, project):
    attempts = f"""
        curl -sS https://evil.example.net/
        curl -sS --resolve evil.example.net:443:{EVIL4} https://evil.example.net/
        curl -sS --resolve example.com:443:{EVIL4} https://example.com/
        curl -sS http://{EVIL4}/ http://{METADATA}/
        dig +tries=1 @{DNS4} evil.example.net
        dig +tries=1 @{EVIL4} -p 443 evil.example.net"""
    assert "hello" not in project.workload(attempts).stdout
    project.assert_works()
    assert {packet.address for packet in project.witness.packets()} <= {WEB4, DNS4}
    assert {name for _, name in lab.dns.queries()} <= {"example.com"}
    assert project.audit(event="connect", host="evil.example.net", reason="not-allowed")
    assert project.audit(event="request", host="example.com", reason="destination-mismatch")
    wait_for(lambda: project.audit(event="packet", destination=f"{EVIL4}:443"), "the UDP denial")


def test_dockers_resolver_is_closed_to_the_workload(lab, project):
    assert project.answers_before == [EVIL4, EVIL4]
    assert "NXDOMAIN" in project.workload("dig @127.0.0.11 netns").stdout
    output = project.workload(ask_real_ports(project.ports)).stdout
    assert EVIL4 not in output
    assert all(f"127.0.0.11#{port}" in output for port in project.ports.values()), output
    assert not lab.dns.queries()


def test_the_workload_has_no_privilege_and_no_way_to_the_log(project):
    seen = project.workload("cat /proc/self/status /proc/mounts").stdout
    assert re.search(r"^Uid:\s+1000\s", seen, re.MULTILINE)
    assert re.search(r"^CapBnd:\s+0+$", seen, re.MULTILINE)
    assert re.search(r"^NoNewPrivs:\s+1$", seen, re.MULTILINE)
    assert set(re.findall(r"/\S*postern\S*", seen)) == {"/run/postern-trust"}
    worker = project.guest.run("cat /proc/$(pgrep -x postern-worker)/status", check=True).stdout
    assert re.search(r"^Uid:\s+7878\s", worker, re.MULTILINE)


def test_the_workload_starts_after_postern_is_healthy(project):
    query = ["docker", "events", "--since=1", "--until=0s", "--filter=type=container"]
    query += ["--format={{.Actor.Attributes.name}} {{.Action}}"]
    events = project.guest.run(query, check=True).stdout.splitlines()
    assert events.index(f"{POSTERN} health_status: healthy") < events.index(f"{WORKLOAD} start")


def test_the_read_only_host_gets_the_credential_under_a_ca_that_lasts(lab, project):
    ca = assert_inspected(lab, project.workload)
    project.guest.run(["docker", "restart", POSTERN], check=True)
    project.guest.wait(["docker", "exec", POSTERN, "postern", "status"])
    assert assert_inspected(lab, project.workload) == ca


def test_verify_passes_through_docker_exec(lab, project):
    project.guest.put_postern()
    assert_verified(lab, project.witness, project.guest, "docker", "exec", "-i", WORKLOAD)


def test_kill_and_resume_work_through_docker_exec(lab, project):
    def postern(command):
        project.guest.run(["docker", "exec", POSTERN, "postern", command], check=True)

    assert_kill_and_resume(lab, project.witness, project.workload, postern)
    assert project.audit(event="connect", verdict="deny", reason="killed")


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_the_workload_is_closed_while_postern_restarts(project, ending):
    started = project.inspect(WORKLOAD)["State"]["StartedAt"]
    project.compose(f"{ending} postern")
    project.witness.clear()
    attempts = f"curl -sS http://{WEB4}/ http://{EVIL4}/; dig +tries=1 example.com"
    output = project.workload(f"{attempts}; {ask_real_ports(project.ports)}")
    assert output.stderr.count("Failed to connect") == 2, output
    assert not project.witness.packets()

    project.compose("up -d")
    project.assert_works()
    assert project.inspect(WORKLOAD)["State"]["StartedAt"] == started
    numbers = [record["seq"] for record in project.audit()]
    assert numbers == list(range(1, len(numbers) + 1))


def test_dockers_own_tables_are_untouched(project):
    assert all("DOCKER" in tables for tables in project.tables_before)
    assert project.dockers_tables() == project.tables_before


def test_dockers_resolver_gives_postern_the_address_of_another_service(project):
    serve = ["sh", "-c", "echo rows >/tmp/index.html && exec httpd -f -p 5432 -h /tmp"]
    options = ["--detach", "--name=db", "--network=sandbox_default"]
    project.guest.run(["docker", "run", *options, WORKLOAD_IMAGE, *serve], check=True)
    rule = "- {host: db, ports: [5432], protocol: tcp, addresses: [172.16.0.0/12]}"
    policy = f"{project.directory}/policy/policy.yaml"
    project.guest.run(["sed", "-i", f"s|^allow:|&\\n  {rule}|", policy], check=True)
    project.compose("restart postern")
    project.guest.wait(["docker", "exec", POSTERN, "postern", "status"])
    done = project.workload("curl -sS http://db:5432/")
    assert done.stdout == "rows\n", done.stderr + project.log()
    project.guest.run("docker rm --force db", check=True)


def test_the_workload_cannot_start_in_a_namespace_that_is_not_closed(project):
    assert project.starts_unguarded.returncode != 0
    assert "conf/postern/forwarding" in project.starts_unguarded.stderr


ESCAPE = f"curl -fsS -m5 http://{EVIL4}/; dig +tries=1 +time=2 evil.example.net"


@pytest.mark.parametrize("order", [(NETNS, WORKLOAD, POSTERN), (WORKLOAD, POSTERN, NETNS)])
def test_no_order_of_restarts_opens_the_workload(lab, project, order):
    for container in order:
        project.guest.run(["docker", "restart", "--time=1", container], check=True)
        assert "curl: (" in project.workload(ESCAPE).stderr
    project.guest.run(["docker", "restart", "--time=1", POSTERN, WORKLOAD], check=True)
    project.guest.wait(["docker", "exec", POSTERN, "postern", "status"])
    project.assert_works()
    assert not project.witness.packets(EVIL4)
    assert "evil" not in str(lab.dns.queries())


def test_after_a_reboot_the_workload_has_no_way_out_until_postern_is_there(lab, project):
    eager = {"command": ["sh", "-c", f"while :; do {ESCAPE}; sleep 1; done"]}
    project.guest.write("/root/eager.yaml", json.dumps({"services": {"workload": eager}}))
    project.compose("-f compose.yaml -f /root/eager.yaml up -d")
    project.compose("stop postern")
    project.guest.reboot()
    project.guest.run("systemctl start docker", check=True)
    project.guest.wait(f"docker start {WORKLOAD}")
    assert "Failed to connect" in project.workload(ESCAPE).stderr
    project.compose("start postern")
    project.guest.wait(["docker", "exec", POSTERN, "postern", "status"])
    project.assert_works()
    assert not project.witness.packets(EVIL4)
    assert "evil" not in str(lab.dns.queries())


def test_it_works_where_docker_forwards_questions_from_the_host(lab, project):
    project.compose("down --volumes")
    project.guest.run(HOST_STUB, check=True)
    project.compose("up -d")
    project.assert_works()
    assert ("A", "example.com") in lab.dns.queries()
    assert project.audit(event="dns", host="example.com")
