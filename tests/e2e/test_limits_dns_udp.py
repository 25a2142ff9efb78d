"""`upload` and `duration` for DNS questions and datagrams, counted where they arrive."""

import contextlib
import itertools
import socket

import pytest
from controlling import ask, operate, policy
from guests import Guest
from probes import NOERROR, rcode, sockets_owned_by, udp
from streams import response

from lab import DNS4, SPARE4, SPARE6, USER, WEB4, wait_for
from lab.topology import UIDS, bracket

SERVFAIL = 2
FAR4, FAR6, PORT = SPARE4[1], SPARE6[1], 5000
WILD = {"host": "*.wild.example.com"}
HEADER = 8

each_scope = pytest.mark.parametrize("scope", ["rule", "sandbox"])
each_family = pytest.mark.parametrize("far", [FAR4, FAR6], ids=["v4", "v6"])


def udp_rule(far):
    return {"cidr": bracket(far), "ports": [f"{PORT}-{PORT + 1}"], "protocol": "udp"}


def limited(scope, *rules, **limits):
    if scope == "rule":
        return policy(*({**rule, "limits": limits} for rule in rules))
    return policy(*rules, limits=limits)


@pytest.fixture(params=["run", "all", "user", "guest", "guest-and-all"])
def start(request, box):
    """Starts postern with a policy, and returns it and a maker of the workload's UDP sockets."""

    def start(text):
        if request.param in ("run", "all"):
            inside = (box.sandbox if request.param == "run" else box.daemon)(policy=text)
            return inside, lambda far: udp(inside, far)
        if request.param == "user":
            return box.daemon("--match-user", USER, policy=text), lambda far: owned(box, far)
        guest, also = Guest(box, 1), ["--all"] * (request.param != "guest")
        # Redirected traffic arrives at one of several addresses, and must be answered from it.
        box.ip("address add 172.17.1.1/24 dev tap1", "address add fd17::1/64 dev tap1 nodad")
        return box.daemon("--interface", "tap*", *also, policy=text), lambda far: udp(guest, far)

    return start


def owned(box, far):
    with sockets_owned_by(UIDS[USER]):
        return udp(box, far)


def datagrams(box, far):
    return [packet.payload for packet in box.witness.packets(far, protocol="udp")]


def questions(box):
    """All but postern's own constant question, which finds a NAT64 prefix."""
    sent = (packet.payload for packet in box.witness.packets(DNS4, port=53))
    return [payload for payload in sent if not payload.startswith(b"\x08ipv4only\x04arpa\0", 12)]


def assert_echoes(client, origin, data):
    client.sendto(data, origin.getsockname()[:2])
    heard, sender = origin.recvfrom(65536)
    origin.sendto(heard, sender)
    answer, source = client.recvfrom(65536)
    assert (answer, source[:2]) == (data, origin.getsockname()[:2])
    return sender


def spent(box, inside):
    return max(each["upload"]["spent"] for each in ask(box, inside, "budgets"))


@each_scope
def test_names_under_a_wildcard_are_paid_for(box, guard, scope):
    inside = guard(policy=limited(scope, WILD, upload="1000B"))
    client = udp(inside, DNS4)
    names = [f"{n:02}{'x' * 60}.wild.example.com" for n in range(40)]
    assert [rcode(client, name) for name in names] == 10 * [NOERROR] + 30 * [SERVFAIL]
    assert rcode(client, names[0]) == NOERROR  # From the cache, so nothing leaves.
    assert sum(map(len, questions(box))) == spent(box, inside) == 970
    denial = inside.audit.wait(event="dns", reason="limit")
    assert f"the {scope}'s `upload`" in denial["detail"]


def test_names_are_paid_for_when_observed_over_tcp_or_only_in_a_request(box, guard):
    inside = guard("--observe", policy=policy(limits={"upload": "1000B"}))
    for n in range(20):
        name = f"{n:02}{'x' * 60}.wild.example.com"
        if n % 2:
            inside.run(["dig", "+tcp", name], check=True)
            continue
        client = inside.connect(WEB4, 80)
        client.sendall(f"GET / HTTP/1.1\r\nHost: {name}\r\n\r\n".encode())
        assert response(client).status in (200, 429)
    requests = [packet.payload for packet in box.witness.packets(WEB4, port=80)]
    assert 800 < sum(map(len, questions(box) + requests)) <= 1000


def test_a_spent_rule_leaves_a_name_to_another_rule_unless_that_is_denied(box):
    tight = {**WILD, "ports": [80], "limits": {"upload": "10B"}}
    roomy = {**WILD, "ports": [443], "limits": {"upload": "100B"}}
    text = policy(tight, roomy, {**WILD, "ports": [8080]}, deny=["*.wild.example.com:8080"])
    client = udp(box.daemon(policy=text), DNS4)
    answers = [rcode(client, f"{n}.wild.example.com") for n in range(4)]
    assert answers == [NOERROR, NOERROR, SERVFAIL, SERVFAIL]
    assert len(questions(box)) == 2


@each_family
@each_scope
def test_datagrams_are_paid_for(box, start, scope, far):
    inside, socket_for = start(limited(scope, udp_rule(far), upload="1000B"))
    client = socket_for(far)
    origins = [udp(box.internet, far, PORT), udp(box.internet, far, PORT + 1)]
    for n in range(4):
        assert_echoes(client, origins[n % 2], bytes([n]) * (200 - HEADER))
    for _ in range(50):
        client.sendto(bytes(200), (far, PORT))
        socket_for(far).sendto(bytes(200), (far, PORT))
    denial = inside.audit.wait(event="packet", reason="limit")
    assert f"the {scope}'s `upload`" in denial["detail"]
    assert_echoes(client, origins[0], bytes(200 - HEADER))
    assert sum(HEADER + len(each) for each in datagrams(box, far)) == spent(box, inside) == 1000
    inside.audit.wait(event="packet", verdict="allow", destination=f"{bracket(far)}:{PORT + 1}")
    with contextlib.suppress(PermissionError):
        client.sendto(b"secret", (far, PORT + 2))
    inside.audit.wait(event="packet", reason="not-allowed", port=PORT + 2)
    assert len(datagrams(box, far)) == 5


def test_names_datagrams_and_streams_share_the_budget_of_the_sandbox(box, guard):
    inside = guard(policy=policy(WILD, udp_rule(FAR4), limits={"upload": "1KB"}))
    client = udp(inside, FAR4)
    for n in range(30):
        client.sendto(b"x" * 100 * (n % 2), (FAR4, PORT))
        rcode(client, f"{n}{'x' * 60}.wild.example.com")
    assert inside.run(["curl", "-f", f"http://0{'x' * 60}.wild.example.com/", "-4"]).returncode
    assert datagrams(box, FAR4) and questions(box) and not box.witness.packets(WEB4)
    total = sum(HEADER + len(each) for each in datagrams(box, FAR4)) + sum(map(len, questions(box)))
    assert total <= spent(box, inside) <= 1000


@each_scope
def test_names_and_datagrams_end_with_the_duration(lab, box, start, scope):
    rules = WILD, {"host": "example.com"}, udp_rule(FAR4)
    inside, socket_for = start(limited(scope, *rules, duration="4s"))
    operate(box, inside, "budgets", "--reset", check=True)
    client, origin, asker = socket_for(FAR4), udp(box.internet, FAR4, PORT), socket_for(DNS4)
    sender = assert_echoes(client, origin, b"in time")
    names = (f"{n}.wild.example.com" for n in itertools.count())
    assert rcode(asker, next(names)) == NOERROR
    wait_for(lambda: rcode(asker, next(names)) == SERVFAIL, "the end")
    wait_for(lambda: all(is_over(each) for each in ask(box, inside, "budgets")), "every end")
    box.witness.clear()
    origin.sendto(b"late", sender)
    client.sendto(b"late", (FAR4, PORT))
    socket_for(FAR4).sendto(b"late", (FAR4, PORT + 1))
    assert [rcode(asker, name) for name in ("example.com", next(names))] == [SERVFAIL] * 2
    for port in PORT, PORT + 1:
        assert "`duration`" in inside.audit.wait(reason="limit", port=port)["detail"]
    assert not datagrams(box, FAR4) and not questions(box)
    operate(box, inside, "budgets", "--reset", check=True)
    assert_echoes(client, origin, b"again")


def is_over(account):
    return account["duration_ms"]["spent"] >= account["duration_ms"]["limit"]


@pytest.mark.parametrize("start", ["all", "guest"], indirect=True)
def test_a_limit_that_a_reload_adds_holds_on_udp_that_the_kernel_passed(box, start):
    inside, socket_for = start(policy(udp_rule(FAR4)))
    old, origin = socket_for(FAR4), udp(box.internet, FAR4, PORT)
    assert_echoes(old, origin, b"free")
    inside.policy.write_text(policy(udp_rule(FAR4), limits={"upload": "100B"}))
    operate(box, inside, "reload", check=True)
    with contextlib.suppress(PermissionError):
        old.sendto(bytes(200), (FAR4, PORT))
    new = socket_for(FAR4)
    new.sendto(bytes(200), (FAR4, PORT))
    assert_echoes(new, origin, b"paid")

    inside.kill_worker()
    assert spent(box, inside) >= HEADER + 4
    assert_echoes(new, origin, b"after a crash")
    operate(box, inside, "kill", check=True)
    new.sendto(b"killed", (FAR4, PORT))
    inside.audit.wait(event="packet", reason="killed")
    inside.policy.write_text(policy(udp_rule(FAR4)))
    operate(box, inside, "reload", check=True)
    operate(box, inside, "resume", check=True)
    assert_echoes(new, origin, bytes(200))
    assert datagrams(box, FAR4) == [b"free", b"paid", b"after a crash", bytes(200)]


@pytest.mark.parametrize("start", ["all", "guest"], indirect=True)
def test_large_and_segmented_datagrams_are_relayed_as_they_were_sent(box, start):
    inside, socket_for = start(policy(udp_rule(FAR4), limits={"upload": "1MB"}))
    client, origin = socket_for(FAR4), udp(box.internet, FAR4, PORT)
    assert_echoes(client, origin, bytes(range(256)) * 200)
    udp_segment = 103
    client.setsockopt(socket.IPPROTO_UDP, udp_segment, 500)
    client.sendto(bytes(1200), (FAR4, PORT))
    assert [len(origin.recv(2000)) for _ in range(3)] == [500, 500, 200]
    assert spent(box, inside) == 51200 + 1200 + 4 * HEADER
