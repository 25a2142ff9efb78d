"""What a new policy does to a connection, in each state that it can find one in."""

import contextlib

import pytest
from controlling import CUT, KEPT, Download, ask, each_kind, policy, rule
from inspecting import SCRIPTED, SCRIPTED_ADDRESS, ScriptedOrigin
from probes import assert_talks, udp
from streams import hello, read, read_rest, read_until, response

from lab import SPARE4, WEB4, WEB6, wait_for

FAR, NEAR = SPARE4[7], SPARE4[8]
REQUEST = f"GET / HTTP/1.1\r\nHost: {SCRIPTED}\r\n\r\n".encode()
REROUTES = {"on_mismatch": "reroute"}
READS_NAMES = {"deny": ["evil.example.net"]}  # Then an address rule waits for the first bytes.


def reload(box, inside, *allow, **more):
    inside.policy.write_text(policy(*allow, **more))
    ask(box, inside, "reload")


def stream(box, inside, address, port, first):
    """Both ends of a connection whose first bytes have arrived."""
    listener = box.internet.listen(address, port)
    client = inside.connect(address, port)
    client.sendall(first)
    origin = box.internet.accept(listener)
    assert read(origin, len(first)) == first
    return client, origin


@each_kind
def test_a_reload_cuts_what_it_forbids_and_nothing_else(lab, box, guard, kind):
    inside = guard(policy=policy(rule(kind, CUT), rule(kind, KEPT)))
    cut, kept = (Download(lab, inside, host, kind) for host in (CUT, KEPT))
    reload(box, inside, rule(kind, KEPT))
    assert ask(box, inside, "status")["connections"] == 1
    cut.assert_cut()
    kept.assert_whole()


@pytest.mark.parametrize("kind", ["tls", "inspected-1.1", "inspected-2", "http", "tcp"])
def test_denying_an_address_cuts_the_name_that_led_to_it(lab, box, kind):
    rules = rule(kind, CUT), rule(kind, KEPT)
    inside = box.daemon(policy=policy(*rules))
    cut, kept = (Download(lab, inside, host, kind) for host in (CUT, KEPT))
    reload(box, inside, *rules, deny=[WEB4, f"[{WEB6}]"])
    cut.assert_cut()
    kept.assert_whole()


def test_denying_an_address_closes_an_origin_that_the_client_did_not_aim_at(lab, box):
    lab.dns.set(SCRIPTED, FAR)
    listener = box.internet.listen(FAR, 80)
    inside = box.daemon(policy=policy(SCRIPTED, **REROUTES))
    client = inside.connect(NEAR, 80)
    client.sendall(REQUEST)
    origin = box.internet.accept(listener)
    read_until(origin, b"\r\n\r\n")
    reload(box, inside, SCRIPTED, deny=[FAR], **REROUTES)
    assert response(client).getheader("Postern-Reason") == "denied"
    assert read_rest(origin) == b""


@pytest.mark.parametrize("kind", ["tls", "inspected-1.1", "inspected-2", "http"])
def test_a_new_path_rule_cuts_a_download_that_it_cannot_allow(lab, box, kind):
    inside = box.daemon(policy=policy(rule(kind, CUT), rule(kind, KEPT)))
    cut, kept = (Download(lab, inside, host, kind) for host in (CUT, KEPT))
    sibling = {"host": KEPT, "inspect": False} if kind == "tls" else rule(kind, KEPT)
    reload(box, inside, {"host": CUT, "paths": ["/other"]}, sibling)
    cut.assert_cut()
    kept.assert_whole()


def test_a_name_rule_takes_over_from_an_address_rule_only_at_that_names_address(lab, box):
    lab.dns.set(SCRIPTED, NEAR)
    inside = box.daemon(policy=policy(f"{FAR}:443", f"{NEAR}:443", f"{SCRIPTED}:1", **READS_NAMES))
    inside.run(f"getent ahosts {SCRIPTED}", check=True)
    (_, cut), (client, kept) = (stream(box, inside, at, 443, hello(SCRIPTED)) for at in (FAR, NEAR))
    reload(box, inside, SCRIPTED)
    assert read_rest(cut) == b""
    inside.audit.wait(reason="destination-mismatch", destination=f"{FAR}:443")
    kept.sendall(b"still")
    assert read(client, 5) == b"still"


def test_a_name_is_still_known_after_an_address_rule_has_taken_over(lab, box):
    lab.dns.set(SCRIPTED, NEAR)
    inside = box.daemon(policy=policy(SCRIPTED))
    client, origin = stream(box, inside, NEAR, 443, hello(SCRIPTED))
    reload(box, inside, f"{NEAR}:443")
    origin.sendall(b"still")
    assert read(client, 5) == b"still"
    reload(box, inside, f"{NEAR}:443", deny=[SCRIPTED])
    assert read_rest(origin) == b""
    inside.audit.wait(reason="denied", host=SCRIPTED)


@pytest.mark.parametrize(
    "change",
    [{"deny": [SCRIPTED]}, {"allow": [{"host": SCRIPTED, "ports": [7000], "methods": ["GET"]}]}],
    ids=["deny", "methods"],
)
def test_an_unread_stream_answers_for_the_names_of_its_address(lab, box, change):
    lab.dns.set(SCRIPTED, FAR)
    rules = f"{FAR}:7000", f"{NEAR}:7000"
    inside = box.daemon(policy=policy(*rules, SCRIPTED))
    inside.run(f"getent ahosts {SCRIPTED}", check=True)
    (_, cut), kept = (stream(box, inside, at, 7000, hello(SCRIPTED)) for at in (FAR, NEAR))
    reload(box, inside, *rules, *change.get("allow", []), deny=change.get("deny", []))
    assert read_rest(cut) == b""
    assert_talks(*kept)


@pytest.mark.parametrize("first", [hello(SCRIPTED), REQUEST, b"\0raw"], ids=["tls", "http", "raw"])
def test_a_client_that_speaks_after_a_reload_meets_the_new_policy(box, first):
    box.internet.listen(FAR, 443)
    listener = box.internet.listen(NEAR, 443)
    inside = box.daemon(policy=policy(f"{FAR}:443", **READS_NAMES))
    denied, allowed = inside.connect(FAR, 443), inside.connect(NEAR, 443)
    reload(box, inside, f"{NEAR}:443")
    with contextlib.suppress(ConnectionError):
        denied.sendall(first)
    inside.audit.wait(verdict="deny", destination=f"{FAR}:443")
    allowed.sendall(first)
    assert read(box.internet.accept(listener), len(first)) == first
    assert not any(packet.payload for packet in box.witness.packets(FAR))


def test_a_dial_under_way_moves_on_to_no_address_that_a_reload_denies(lab, box):
    name, silent, refusing = "app.example.com", "192.0.2.99", SPARE4[0]
    lab.dns.restart("--no-round-robin")
    lab.dns.set(name, silent, refusing, WEB4)
    inside = box.daemon(policy=policy(name))
    inside.connect(silent, 443).sendall(hello(name))
    inside.audit.wait(event="connect", upstream=f"{silent}:443")
    reload(box, inside, name, deny=[f"{WEB4}:443"])
    inside.audit.wait(event="connect", verdict="deny", reason="denied", upstream=f"{WEB4}:443")
    assert box.witness.packets(refusing, syn=True)
    assert not box.witness.packets(WEB4)


@pytest.mark.parametrize("denied", [True, False])
def test_a_dial_that_completes_after_a_reload_is_judged_again(lab, box, denied):
    lab.dns.set(SCRIPTED, SCRIPTED_ADDRESS)
    # With its queue full, the listener drops each SYN until the test accepts.
    listener = box.internet.listen(SCRIPTED_ADDRESS, 80)
    listener.listen(0)
    box.internet.connect(SCRIPTED_ADDRESS, 80)
    inside = box.daemon(policy=policy(SCRIPTED, **REROUTES))
    client = inside.connect(NEAR, 80)
    client.sendall(REQUEST)
    wait_for(lambda: box.witness.packets(SCRIPTED_ADDRESS, syn=True), "the dial")
    reload(box, inside, SCRIPTED, deny=[SCRIPTED_ADDRESS if denied else FAR], **REROUTES)
    box.internet.accept(listener)
    if denied:
        assert response(client).getheader("Postern-Reason") == "denied"
        assert not any(packet.payload for packet in box.witness.packets(SCRIPTED_ADDRESS))
    else:
        assert read_until(box.internet.accept(listener), b"\r\n") == b"GET / HTTP/1.1\r\n"


def test_a_reload_that_brings_ask_cuts_an_upload_that_no_one_approved(lab, box):
    scripted = ScriptedOrigin(lab, box)
    inside = box.daemon(policy=policy({"host": SCRIPTED, "inspect": True}))
    client = inside.tls(SCRIPTED)
    client.sendall(
        f"PUT / HTTP/1.1\r\nHost: {SCRIPTED}\r\nContent-Length: 11\r\n\r\nbefore".encode()
    )
    origin = scripted.accept()
    read_until(origin, b"before")
    reload(box, inside, {"host": SCRIPTED, "ask": True})
    client.sendall(b"after")
    assert response(client).getheader("Postern-Reason") == "not-approved"
    assert read_rest(origin) == b""


def test_a_reload_ends_only_the_udp_flow_that_it_forbids(box, guard):
    cut, kept = udp(box.internet, FAR, 5000), udp(box.internet, FAR, 5001)
    inside = guard(policy=policy(f"udp://{FAR}:5000-5001"))
    client = udp(inside, FAR)
    for server in cut, kept:
        client.sendto(b"before", server.getsockname())
        assert server.recv(9) == b"before"
    reload(box, inside, f"udp://{FAR}:5001")
    box.witness.clear()
    with contextlib.suppress(PermissionError):
        client.sendto(b"after", (FAR, 5000))
    client.sendto(b"after", (FAR, 5001))
    assert kept.recv(9) == b"after"
    assert not box.witness.packets(FAR, port=5000)
