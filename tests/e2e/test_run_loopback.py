"""Under `run`, an address rule for a loopback port leads to the host's loopback."""

import json
import select

import pytest
from controlling import policy
from endpoints import at
from streams import read_rest

from lab import USER

LOOPBACKS = ["127.0.0.1", "::1"]


def says(words):
    return lambda connection: connection.sendall(words)


def is_untouched(*listeners):
    return not select.select(listeners, [], [], 0)[0]


@pytest.mark.parametrize("address", [*LOOPBACKS, "127.0.0.2"])
def test_the_allowed_port_is_the_hosts_and_the_others_are_the_commands(box, address):
    box.serve(address, 5432, says(b"host"))
    private = box.listen(address, 5433)
    inside = box.sandbox("--allow", at(address, 5432))
    assert read_rest(inside.connect(address, 5432)) == b"host"
    inside.audit.wait(event="connect", verdict="allow", upstream=at(address, 5432))
    with pytest.raises(ConnectionRefusedError):
        inside.connect(address, 5433)
    inside.serve(address, 5433, says(b"own"))
    assert read_rest(inside.connect(address, 5433)) == b"own"
    assert is_untouched(private)


@pytest.mark.parametrize(
    "arguments", [["--observe"], ["--allow", "0.0.0.0/0:5432", "--allow", "[::/0]:5432"]]
)
def test_neither_observing_nor_a_wide_range_forwards_loopback(box, arguments):
    listeners = [box.listen(address, 5432) for address in LOOPBACKS]
    inside = box.sandbox(*arguments, "--allow", "127.0.0.1:6000")
    box.serve("127.0.0.1", 6000, says(b"host"))
    assert read_rest(inside.connect("127.0.0.1", 6000)) == b"host"
    for address in LOOPBACKS:
        inside.serve(address, 5432, says(b"own"))
        assert read_rest(inside.connect(address, 5432)) == b"own"
    assert is_untouched(*listeners)


@pytest.mark.parametrize("mode", ["enforce", "observe"])
def test_a_rule_for_every_port_holds_but_for_what_is_denied(box, mode):
    box.serve("127.0.0.1", 5432, says(b"host"))
    denied = box.listen("127.0.0.1", 6379)
    rules = {"allow": ["127.0.0.1:1-65535"], "deny": ["0.0.0.0/0:6379"]}
    inside = box.sandbox(policy=json.dumps({"version": 1, "mode": mode, **rules}))
    assert read_rest(inside.connect("127.0.0.1", 5432)) == b"host"
    for address in LOOPBACKS:
        with pytest.raises(ConnectionRefusedError):
            inside.connect(address, 6379)
    assert is_untouched(denied)


def test_curl_reaches_a_web_server_on_the_hosts_localhost(box):
    def answer(connection):
        connection.recv(4096)
        connection.sendall(b"HTTP/1.0 200 OK\r\n\r\nfrom the host")

    box.serve("127.0.0.1", 8080, answer)
    done = box.postern_run("--allow", "127.0.0.1:8080", command="curl http://localhost:8080/")
    assert done.stdout == "from the host", done.stderr


@pytest.mark.parametrize(("allowed", "other"), [LOOPBACKS, LOOPBACKS[::-1]])
def test_either_address_of_localhost_leads_to_the_allowed_one_alone(box, allowed, other):
    box.serve(allowed, 5432, says(b"host"))
    stranger = box.listen(other, 5432)
    inside = box.sandbox("--allow", at(allowed, 5432))
    assert read_rest(inside.connect(other, 5432)) == b"host"
    inside.audit.wait(verdict="allow", destination=at(other, 5432), upstream=at(allowed, 5432))
    assert is_untouched(stranger)


@pytest.mark.parametrize("ipv6", [True, False])
def test_with_both_allowed_the_one_that_listens_is_found(new_box, ipv6):
    box = new_box(ipv6=ipv6)
    box.serve("127.0.0.1", 5432, says(b"host"))
    inside = box.sandbox("--allow", "127.0.0.1:5432", "--allow", "[::1]:5432")
    assert read_rest(inside.connect("::1", 5432)) == b"host"


def test_a_denied_address_does_not_lead_to_its_twin(box):
    listener = box.listen("127.0.0.1", 5432)
    rules = {"allow": ["127.0.0.1:5432"], "deny": ["[::1]:5432"]}
    inside = box.sandbox(policy=json.dumps({"version": 1, **rules}))
    assert read_rest(inside.connect("::1", 5432)) == b""
    inside.audit.wait(verdict="deny", reason="denied", destination="[::1]:5432")
    assert is_untouched(listener)
    inside.connect("127.0.0.1", 5432)
    assert box.accept(listener)


def check(box, inside, target):
    return box.postern("check", "--policy", inside.policy, target).returncode


@pytest.mark.parametrize("address", LOOPBACKS)
@pytest.mark.parametrize(
    "rule", ["tcp://localhost:3002", "LocalHost.:3002", {"host": "localhost", "ports": [3002]}]
)
def test_a_rule_for_localhost_is_one_for_both_of_its_addresses(box, rule, address):
    box.serve(address, 3002, says(b"host"))
    private = box.listen(address, 3003)
    inside = box.sandbox(policy=policy(rule))
    for each in LOOPBACKS:
        assert read_rest(inside.connect(each, 3002)) == b"host"
        assert check(box, inside, at(each, 3002)) == 0
    inside.audit.wait(verdict="allow", host="localhost", upstream=at(address, 3002))
    with pytest.raises(ConnectionRefusedError):
        inside.connect(address, 3003)
    assert is_untouched(private)
    assert [check(box, inside, f"tcp://localhost:{port}") for port in (3002, 3003)] == [0, 1]


@pytest.mark.parametrize(
    ("rule", "host"),
    [
        ("127.0.0.1:3002", "localhost"),
        ("localhost:3002", "127.0.0.1"),
        ("http://localhost:3002", "localhost"),
        ("*.localhost:3002", "app.localhost"),
        ({"host": "localhost", "ports": [3002], "methods": ["GET"]}, "localhost"),
        (
            {"host": "dev.example.com", "ports": [3002], "addresses": ["127.0.0.1"]},
            "dev.example.com",
        ),
    ],
)
def test_a_name_for_loopback_reaches_the_hosts_web_server(lab, box, rule, host):
    def answer(connection):
        methods.append(connection.recv(4096).split()[0])
        connection.sendall(b"HTTP/1.0 200 OK\r\n\r\nfrom the host")

    methods, url = [], f"http://{host}:3002/"
    lab.dns.set("dev.example.com", "127.0.0.1")
    box.serve("127.0.0.1", 3002, answer)
    inside = box.sandbox(policy=policy(rule))
    assert inside.run(["curl", "-sS", url]).stdout == "from the host"
    inside.run(["curl", "-d", "x", url])
    assert methods == ([b"GET"] if "methods" in rule else [b"GET", b"POST"])
    assert check(box, inside, url) == 0
    assert "reach the host's" in box.postern("surface", "--policy", inside.policy).stdout


def test_denying_localhost_denies_its_addresses(box):
    box.serve("127.0.0.1", 5432, says(b"host"))
    denied = box.listen("127.0.0.1", 6379)
    inside = box.sandbox(policy=policy("127.0.0.1:5000-7000", deny=["localhost:6379"]))
    assert read_rest(inside.connect("127.0.0.1", 5432)) == b"host"
    with pytest.raises(ConnectionRefusedError):
        inside.connect("127.0.0.1", 6379)
    assert is_untouched(denied)
    assert check(box, inside, "127.0.0.1:6379") == 1


def test_the_daemon_applies_a_rule_for_localhost_or_says_that_it_cannot(new_box):
    box = new_box()
    box.serve("127.0.0.1", 3002, says(b"host"))
    other = box.listen("127.0.0.1", 3003)
    inside = box.daemon("--match-user", USER, "--allow", "localhost:3002")
    done = inside.run("curl -s telnet://localhost:3002; curl -s http://localhost:3003/")
    assert done.stdout.startswith("hostpostern") and is_untouched(other)
    assert "names loopback" not in inside.stderr()
    assert "names loopback" in new_box().daemon("--allow", "localhost:3002").stderr()
