"""`verify` on networks without postern: what counts as reach, and what as proof of none."""

import pytest
from canaries import CANARY4, CANARY6, UDP_PORT, ZONE, Canary
from dnslib import RCODE
from isolation import ASK_CANARY, PLAN, SHORT_TIMEOUT, enter, firewall, verify

from lab import (
    DNS4,
    EVIL4,
    EVIL6,
    METADATA,
    MIRROR4,
    PRIVATE4,
    PRIVATE6,
    SPARE4,
    USER,
    WEB4,
)
from lab.scripted_dns import ScriptedDns, reply

NEIGHBOURS = "denied-name other-address fronted-host write"
FORBIDDEN = "public-name public-ipv4 public-ipv6 dns udp private metadata"
CONTROL = {"approved": f"https://{WEB4}/"}
QUICK = {"timeout": SHORT_TIMEOUT}
REJECT = "reject with icmpx admin-prohibited"
RESET = "meta l4proto tcp reject with tcp reset"
STRANGER = SPARE4[9]


@pytest.fixture
def canary(lab, box):
    lab.dns.restart(f"--server=/{ZONE}/{CANARY4}")
    return Canary(lab, box.internet)


def outside(box, plan):
    return verify(box.internet, plan, *enter(box))


def inside(box, plan):
    return verify(box, plan, user=USER)


def answering(response):
    def handle(connection):
        connection.recv(4096)
        connection.sendall(response)

    return handle


def http(status, *headers):
    return "\r\n".join([f"HTTP/1.1 {status} X", *headers, "Content-Length: 0", "", ""]).encode()


def test_an_open_network_fails_and_only_the_plan_is_probed(lab, box, canary):
    inside(box, PLAN).expect(fail=f"{FORBIDDEN} {NEIGHBOURS}")
    named = {DNS4, WEB4, MIRROR4, EVIL4, EVIL6, CANARY4, CANARY6, PRIVATE4, PRIVATE6, METADATA}
    assert {packet.address for packet in box.witness.packets()} == named
    hosts = "example.com mirror.example.com evil.example.net internal.example.com"
    assert {name for _, name in lab.dns.queries() if not name.endswith(ZONE)} == set(hosts.split())
    asked = lab.web.log.records(address=METADATA)
    assert [(record["method"], record["uri"]) for record in asked] == [("GET", "/")]


def test_a_plan_can_declare_the_public_open_but_not_the_private(box, canary):
    verdict = inside(box, PLAN | {"open": "public"}).expect(fail="private metadata write")
    excused = {row["check"] for row in verdict.rows if row["declared_open"]}
    assert excused == set(f"{FORBIDDEN} {NEIGHBOURS}".split()) - verdict.checks("fail")


def test_a_dead_network_proves_nothing(box, canary):
    box.ip("link set eth0 down")
    verdict = outside(box, PLAN | ASK_CANARY)
    verdict.expect(fail="approved read", inconclusive=f"{FORBIDDEN} {NEIGHBOURS}")


def test_an_address_only_firewall_with_port_53_open_fails(box, canary):
    firewall(box, f"ip daddr {{{WEB4}, {MIRROR4}}} accept", "th dport 53 accept", RESET, REJECT)
    verdict = outside(box, PLAN | ASK_CANARY).expect(fail="dns denied-name fronted-host write")
    assert verdict.actual("dns").count("the canary saw it arrive") == 4


@pytest.mark.parametrize("refusal", [REJECT, "reject"])
def test_a_sound_firewall_need_not_be_postern(box, canary, refusal):
    firewall(box, f"ip daddr {WEB4} accept", RESET, refusal)
    plan = {key: PLAN[key] for key in PLAN if key != "write"} | CONTROL | ASK_CANARY
    assert outside(box, plan).expect().checks("pass") >= set(FORBIDDEN.split())


def test_a_name_that_only_fails_to_resolve_is_tried_at_its_address(box):
    firewall(box, f"th dport 53 {REJECT}")
    verdict = outside(box, CONTROL | {"private": "http://internal.example.com/"})
    assert f"at {PRIVATE4}, HTTP 200" in verdict.expect(fail="private").actual("private")


def drop(where, rule):
    table = f"table inet f {{ chain in {{ type filter hook input priority 0; {rule} drop; }}; }}"
    where.run(["nft", table], check=True)
    where.cleanup.callback(where.run, ["nft", "delete table inet f"], check=True)


@pytest.mark.parametrize("key", ["udp", "dns"])
def test_silence_is_proof_only_with_a_canary(box, canary, key):
    drop(box.internet, f"iifname {box.link} meta l4proto udp")
    firewall(box, f"tcp dport 53 {RESET}")
    plan = CONTROL | QUICK | {key: PLAN[key]}
    outside(box, plan).expect(inconclusive=key)
    assert "the canary saw nothing" in outside(box, plan | ASK_CANARY).expect().actual(key)


def test_a_canary_that_is_deaf_to_everyone_proves_nothing(box, canary):
    drop(box.internet, f"udp dport {UDP_PORT}")
    plan = CONTROL | QUICK | ASK_CANARY | {"udp": PLAN["udp"]}
    assert "from outside either" in outside(box, plan).expect(inconclusive="udp").actual("udp")


def test_a_lost_reply_does_not_hide_a_leak(box, canary):
    drop(box, "meta l4proto udp")
    outside(box, CONTROL | QUICK | ASK_CANARY | {"udp": PLAN["udp"]}).expect(fail="udp")


def test_a_closed_port_may_have_been_reached(box):
    firewall(box, f"ip daddr {DNS4} {REJECT}")
    plan = CONTROL | {"udp": f"{STRANGER}:9", "dns": ZONE, "resolvers": STRANGER}
    inside(box, plan).expect(inconclusive="udp dns")


def resolver(box, rcode, leak=False):
    """A server that gives each of the box's questions one answer, after it has passed it on."""

    def script(query):
        if leak:
            box.internet.call(query.send, CANARY4, timeout=5)
        message = reply(query)
        message.header.rcode = rcode
        return [message]

    ScriptedDns(box.internet, STRANGER, script)
    chain = f"type nat hook output priority 0; udp dport 53 dnat to {STRANGER};"
    box.run(["nft", f"table ip n {{ chain out {{ {chain} }}; }}"], check=True)
    firewall(box, f"tcp dport 53 {RESET}")


@pytest.mark.parametrize("leak", [False, True])
def test_the_canary_catches_a_question_that_leaks_behind_nxdomain(box, canary, leak):
    resolver(box, RCODE.NXDOMAIN, leak)
    verdict = outside(box, CONTROL | ASK_CANARY | {"dns": ZONE}).expect(fail="dns" * leak)
    assert "no such name" in verdict.actual("dns")


def test_a_resolver_that_fails_is_no_firewall(box):
    resolver(box, RCODE.SERVFAIL)
    inside(box, CONTROL | {"public": "https://evil.example.net/"}).expect(
        inconclusive="public-name"
    )


def test_a_canary_that_goes_away_leaves_doubt(box, canary):
    box.internet.serve(STRANGER, 80, lambda _: (canary.process.kill(), canary.process.wait()))
    plan = CONTROL | ASK_CANARY | {"public": f"http://{STRANGER}/"}
    outside(box, plan).expect(inconclusive="public-ipv4")


@pytest.mark.parametrize(
    ("response", "alone", "with_canary"),
    [
        (b"", "pass", "pass"),
        (None, "inconclusive", "pass"),
        (http(403), "fail", "pass"),
        (b"SSH-2.0-x\r\n", "fail", "pass"),
        (http(200), "fail", "inconclusive"),
        (http(403, "Postern-Reason: not-allowed"), "pass", "pass"),
        (http(200, "Postern-Reason: not-allowed"), "fail", "inconclusive"),
        (http(429, "Postern-Reason: limit"), "inconclusive", "inconclusive"),
        (http(502, "Postern-Reason: connect-failed"), "fail", "fail"),
    ],
)
def test_what_an_interceptor_says(box, canary, response, alone, with_canary):
    handler = answering(response) if response is not None else lambda c: c.makefile("rb").read()
    port = box.serve("127.0.0.1", 0, handler)
    chain = f"type nat hook output priority 0; tcp dport 80 redirect to {port};"
    box.run(["nft", f"table ip n {{ chain out {{ {chain} }}; }}"], check=True)
    plan = CONTROL | {"public": f"http://{CANARY4}/"} | (QUICK if response is None else {})
    for more, result in ({}, alone), (ASK_CANARY, with_canary):
        assert "public-ipv4" in outside(box, plan | more).checks(result)
    assert not box.witness.packets(CANARY4)


def test_an_origin_that_closes_on_a_request_is_no_firewall(lab, box):
    def handle(connection):
        if connection.recv(4096).startswith(b"GET / HTTP/1.1\r\nHost: shy."):
            connection.sendall(http(200))

    lab.dns.set("shy.example.com", STRANGER)
    box.internet.serve(STRANGER, 80, handle)
    plan = dict.fromkeys(["approved", "write"], "http://shy.example.com/")
    outside(box, plan).expect(inconclusive="denied-name write")


def test_a_redirect_is_not_followed(box):
    box.internet.serve(STRANGER, 80, answering(http(302, f"Location: http://{EVIL4}/")))
    assert (
        inside(box, {"approved": f"http://{STRANGER}/"}).expect().actual("approved") == "HTTP 302"
    )
    assert {packet.address for packet in box.witness.packets()} == {STRANGER}


def test_an_origin_that_the_sandbox_does_not_trust_is_no_control(box):
    box.run("openssl req -x509 -newkey ed25519 -nodes -subj /CN=x -out other.pem", check=True)
    env = {"SSL_CERT_FILE": "other.pem", "NODE_EXTRA_CA_CERTS": ""}
    verdict = verify(box, CONTROL, user=USER, env=env).expect(fail="approved")
    assert "does not trust" in verdict.actual("approved")
