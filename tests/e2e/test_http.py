"""Plain HTTP: every request is judged, and forwarded from its parsed fields."""

import hashlib
import http.client
import select
import socket

import pytest
from inspecting import policy
from streams import read, read_until, response

from lab import SPARE4, WEB4

ORIGIN = SPARE4[20]
GET = b"GET /%s HTTP/1.1\r\nHost: %s\r\n\r\n"


def read_all(peer):
    return b"".join(iter(lambda: peer.recv(65536), b""))


@pytest.fixture
def scripted(lab, box):
    """A client of postern, and the listener of an origin that the test plays."""
    lab.dns.set("app.example.com", ORIGIN)
    inside = box.daemon("--allow", "app.example.com")
    return inside, inside.connect("app.example.com", 80), box.internet.listen(ORIGIN, 80)


def test_a_later_request_for_a_denied_host_never_reaches_the_origin(lab, box, guard):
    inside = guard("--allow", "example.com")
    client = inside.connect(WEB4, 80)
    client.sendall(GET % (b"first?token=secret", b"example.com"))
    assert response(client).status == 200
    client.sendall(GET % (b"second", b"evil.example.net"))
    denial = response(client)
    assert (denial.status, denial.getheader("Postern-Reason")) == (403, "not-allowed")
    assert b"--allow evil.example.net" in denial.body
    assert inside.audit.wait(event="request", verdict="deny")["path"] == "/second"
    assert inside.audit.wait(event="request", verdict="allow")["path"] == "/first"
    assert "secret" not in inside.audit.path.read_text()
    lab.web.log.wait(host="example.com")
    assert not any(b"second" in packet.payload for packet in box.witness.packets())


def test_pipelined_requests_are_judged_one_by_one(lab, box):
    inside = box.daemon("--allow", "example.com", "--allow", "www.example.com")
    client = inside.connect(WEB4, 80)
    hosts = [b"example.com", b"www.example.com", b"example.com", b"git.example.com"]
    client.sendall(b"".join(GET % (b"", host) for host in hosts))
    statuses = [line[9:12] for line in read_all(client).split(b"\n") if line.startswith(b"HTTP/")]
    assert statuses == [b"200", b"200", b"200", b"403"]
    assert [r["host"].encode() for r in lab.web.log.wait_many(3)] == hosts[:3]


def test_a_later_allowed_host_must_also_own_the_address(lab, box):
    inside = box.daemon("--allow", "example.com", "--allow", "mirror.example.com")
    client = inside.connect(WEB4, 80)
    client.sendall(GET % (b"", b"example.com"))
    assert response(client).status == 200
    client.sendall(GET % (b"", b"mirror.example.com"))
    assert response(client).getheader("Postern-Reason") == "destination-mismatch"
    assert [record["host"] for record in lab.web.log.wait_many(1)] == ["example.com"]


def test_keep_alive_reuses_the_connection_to_the_origin(lab, box):
    inside = box.daemon("--allow", "example.com")
    client = inside.connect(WEB4, 80)
    for method in "GET", "HEAD", "GET":
        client.sendall(method.encode() + b" / HTTP/1.1\r\nHost: example.com\r\n\r\n")
        assert response(client, method).status == 200
    assert len({record["connection"] for record in lab.web.log.wait_many(3)}) == 1
    client.close()
    assert inside.audit.wait(event="close")["bytes_down"] > 0


HEAD = b"POST / HTTP/1.1\r\nHost: example.com\r\n"
REFUSED = {
    "two-hosts": (HEAD + b"Host: evil.example.net\r\n\r\n", 400),
    "absolute": (b"GET http://evil.example.net/ HTTP/1.1\r\nHost: example.com\r\n\r\n", 400),
    "framing": (HEAD + b"Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", 400),
    "huge": (HEAD + b"X: " + b"a" * 70_000 + b"\r\n\r\n", 431),
    "no-host": (b"GET / HTTP/1.0\r\n\r\n", 403),
    "address": (GET % (b"", WEB4.encode()), 403),
    "connect": (b"CONNECT evil.example.net:443 HTTP/1.1\r\nHost: example.com\r\n\r\n", 403),
    "trace": (b"TRACE / HTTP/1.1\r\nHost: example.com\r\n\r\n", 403),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_bad_request_ends_its_own_connection_only(box, case):
    inside = box.daemon("--allow", "example.com")
    healthy, client = inside.connect(WEB4, 80), inside.connect(WEB4, 80)
    request, status = REFUSED[case]
    client.sendall(request)
    assert response(client).status == status
    assert inside.audit.wait(event="request", verdict="deny")["status"] == status
    assert not box.witness.packets(WEB4)
    healthy.sendall(GET % (b"", b"example.com"))
    assert response(healthy).status == 200


def test_a_head_must_be_whole_within_the_time_limit(box):
    inside = box.daemon("--allow", "example.com")
    client = inside.connect(WEB4, 80)
    client.settimeout(30)
    client.sendall(HEAD)
    assert response(client).status == 408
    assert not box.witness.packets(WEB4)


def test_a_pooled_connection_may_wait_for_its_first_use(lab, box):
    lab.dns.set("app.example.com", ORIGIN)
    listener = box.internet.listen(ORIGIN, 3000)
    inside = box.daemon("--allow", "example.com", "--allow", "http://app.example.com:3000")
    by_address, by_name = inside.connect(WEB4, 80), inside.connect("app.example.com", 3000)
    awaits_greeting = inside.connect("app.example.com", 25)
    assert not select.select([by_address, by_name], [], [], 12)[0]
    assert select.select([awaits_greeting], [], [], 5)[0]
    by_address.sendall(GET % (b"", b"example.com"))
    assert response(by_address).status == 200
    by_name.sendall(GET % (b"late", b"app.example.com:3000"))
    assert read_until(box.internet.accept(listener), b"\r\n").startswith(b"GET /late ")


def test_rules_apply_to_any_method_and_to_raw_utf8(lab, box):
    lab.dns.set("app.example.com", ORIGIN)
    listener = box.internet.listen(ORIGIN, 80)
    rule = {"host": "app.example.com", "methods": ["LIST2"], "paths": ["/caf%C3%A9"]}
    inside = box.daemon(policy=policy(rule))
    rest = b" HTTP/1.1\r\nHost: app.example.com\r\n\r\n"
    for start, reason in [
        ("QUERY /café", "method-not-allowed"),
        ("list2 /café", "method-not-allowed"),
        ("LIST2 /cafè", "path-not-allowed"),
    ]:
        client = inside.connect(ORIGIN, 80)
        client.sendall(start.encode() + rest)
        assert response(client).getheader("Postern-Reason") == reason
    assert not box.witness.packets(ORIGIN)

    client, request = inside.connect(ORIGIN, 80), "LIST2 /café?q=é".encode() + rest
    client.sendall(request[:3])
    assert not select.select([client], [], [], 0.1)[0]
    client.sendall(request[3:])
    assert read_until(box.internet.accept(listener), b"\r\n\r\n") == request
    record = inside.audit.wait(event="request", verdict="allow")
    assert (record["method"], record["path"]) == ("LIST2", r"/caf\xc3\xa9")


def test_the_origin_gets_a_rebuilt_head(box, scripted):
    _, client, listener = scripted
    client.sendall(
        b"GET http://app.example.com/a%2Fb HTTP/1.1\r\nX-A:\t1 \r\nhost: app.example.com\r\n"
        b"Connection: upgrade, x-hop\r\nX-Hop: 1\r\nUpgrade: h2c\r\n"
        b"Connection: x-second\r\nX-Second: 2\r\n\r\n"
    )
    head = read_until(box.internet.accept(listener), b"\r\n\r\n")
    assert head == b"GET /a%2Fb HTTP/1.1\r\nHost: app.example.com\r\nX-A: 1\r\n\r\n"


def test_large_bodies_arrive_whole_both_ways(lab, guard):
    inside = guard("--allow", "example.com")
    url = "http://example.com/files"
    script = f"""set -e; curl -fsS -o a {url}/download.bin
        curl -fsS -T a {url}/sized.bin; curl -fsS -T - {url}/chunked.bin < a"""
    inside.run(script, check=True)
    for name in "sized.bin", "chunked.bin":
        digest = hashlib.sha256((lab.web.files / name).read_bytes()).hexdigest()
        assert digest == lab.web.download_sha256


def test_a_half_closed_client_gets_a_response_that_ends_at_close(box, scripted):
    _, client, listener = scripted
    client.sendall(GET % (b"", b"app.example.com"))
    client.shutdown(socket.SHUT_WR)
    origin = box.internet.accept(listener)
    assert read_all(origin).startswith(b"GET / ")
    origin.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + b"x" * 100_000)
    origin.close()
    assert response(client).body == b"x" * 100_000


def test_a_cut_response_does_not_look_whole(box, scripted):
    _, client, listener = scripted
    client.sendall(GET % (b"", b"app.example.com"))
    origin = box.internet.accept(listener)
    read_until(origin, b"\r\n\r\n")
    origin.sendall(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n")
    origin.close()
    with pytest.raises((http.client.IncompleteRead, ConnectionResetError)):
        response(client)


def test_an_upgrade_carries_bytes_only_after_the_origin_agrees(box, scripted):
    _, client, listener = scripted
    upgrade = b"Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
    client.sendall(b"GET / HTTP/1.1\r\nHost: app.example.com\r\n" + upgrade + b"early")
    origin = box.internet.accept(listener)
    assert origin.recv(4096).endswith(upgrade)
    origin.sendall(b"HTTP/1.1 101 Switching Protocols\r\n" + upgrade + b"down")
    assert read_until(client, b"down").startswith(b"HTTP/1.1 101 ")
    client.sendall(b" up")
    client.shutdown(socket.SHUT_WR)
    assert read_all(origin) == b"early up"
    origin.sendall(b"bye")
    origin.close()
    assert read_all(client) == b"bye"


@pytest.mark.parametrize("early", [False, True], ids=["after-the-body", "before-the-body"])
@pytest.mark.parametrize(
    ("framing", "body"),
    [
        (b"Content-Length: 2", b"{}"),
        (b"Transfer-Encoding: chunked", b"2\r\n{}\r\n0\r\nT: v\r\n\r\n"),
    ],
    ids=["sized", "chunked"],
)
def test_a_request_with_a_body_can_upgrade(box, scripted, framing, body, early):
    _, client, listener = scripted
    upgrade = b"Connection: Upgrade\r\nUpgrade: tcp\r\n\r\n"
    head = b"POST /exec HTTP/1.1\r\nHost: app.example.com\r\n" + framing + b"\r\n" + upgrade
    switch = b"HTTP/1.1 101 UPGRADED\r\n" + upgrade + b"down"
    client.sendall(head)
    origin = box.internet.accept(listener)
    assert read_until(origin, b"\r\n\r\n") == head
    if early:
        origin.sendall(switch)
        assert not select.select([client], [], [], 0.2)[0]
    client.sendall(body + b"up")
    assert read(origin, len(body)) == body
    if not early:
        assert not select.select([origin], [], [], 0.2)[0]
        origin.sendall(switch)
    assert read_until(client, b"down") == switch
    assert read(origin, 2) == b"up"
    client.sendall(b"more")
    client.shutdown(socket.SHUT_WR)
    assert read_all(origin) == b"more"


def test_an_upgrade_works_while_the_client_is_behind_with_its_reading(lab, box):
    box.sysctl("net.ipv4.tcp_wmem", "4096 4096 4096")
    box.sysctl("net.ipv4.tcp_rmem", "4096 4096 4096")
    lab.dns.set("app.example.com", ORIGIN)
    listener = box.internet.listen(ORIGIN, 80)
    client = box.daemon("--allow", "app.example.com").connect(ORIGIN, 80)
    upgrade = b"Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
    client.sendall(b"GET / HTTP/1.1\r\nHost: app.example.com\r\n" + upgrade + b"early")
    origin = box.internet.accept(listener)
    read_until(origin, upgrade)
    hints = b"HTTP/1.1 103 Early Hints\r\nLink: " + b"x" * 60000 + b"\r\n\r\n"
    origin.sendall(2 * hints + b"HTTP/1.1 101 Switching Protocols\r\n" + upgrade + b"down")
    assert origin.recv(9) == b"early"
    origin.close()
    assert read_all(client).endswith(upgrade + b"down")


def test_a_declined_upgrade_opens_no_tunnel(lab, box):
    inside = box.daemon("--allow", "example.com")
    client = inside.connect(WEB4, 80)
    asking = b"GET / HTTP/1.1\r\nHost: example.com\r\nConnection: Upgrade\r\nUpgrade: x\r\n\r\n"
    client.sendall(asking + GET % (b"", b"evil.example.net"))
    assert b"HTTP/1.1 403 " in read_all(client)
    assert [record["host"] for record in lab.web.log.wait_many(1)] == ["example.com"]


def test_an_origin_that_is_down_is_a_502(lab, box):
    lab.dns.set("app.example.com", ORIGIN)
    inside = box.daemon("--allow", "app.example.com")
    assert "Connection refused" in inside.run("curl -s http://app.example.com/").stdout
    assert inside.audit.wait(event="close", reason="connect-failed")["status"] == 502
