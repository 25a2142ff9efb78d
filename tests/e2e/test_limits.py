"""`limits`: what a sandbox may spend, counted at the origin."""

import asyncio
import contextlib
import json
import socket
import ssl

import pytest
import websockets
from controlling import ask, operate
from guests import Guest
from http2_client import Http2Client
from inspecting import (
    ALLOWED,
    H1,
    H2,
    SCRIPTED,
    SCRIPTED_ADDRESS,
    arrivals,
    curl,
    server_context,
)
from streams import hello, read, read_rest, read_until, refused, response

from lab import HTTP1_ONLY, PATIENCE_S, WEB4, wait_for

OVER = (429, "limit")
BUDGET = 200_000
TCP = {"host": SCRIPTED, "ports": [9000], "protocol": "tcp"}

each_scope = pytest.mark.parametrize("scope", ["rule", "sandbox"])


def limited(rule, scope="rule", before=(), **limits):
    if scope == "rule":
        return json.dumps({"version": 1, "allow": [*before, {**rule, "limits": limits}]}, indent=1)
    return json.dumps({"version": 1, "allow": [*before, rule], "limits": limits}, indent=1)


def spent(box, inside, limit="upload"):
    return [each[limit]["spent"] for each in ask(box, inside, "budgets")]


def get(client, path="/", host=H1):
    client.sendall(f"GET {path} HTTP/1.1\r\nHost: {host}\r\n\r\n".encode())
    return response(client)


class Sink:
    """An origin at SCRIPTED that keeps every byte it is sent, and never answers."""

    def __init__(self, lab, box, port, tls=False):
        lab.dns.set(SCRIPTED, SCRIPTED_ADDRESS)
        self._context = tls and server_context(lab.web.certificate, lab.web.key)
        self._box, self._port, self._sizes, self._ended = box, port, [], []
        box.internet.serve(SCRIPTED_ADDRESS, port, self._take)

    def _take(self, connection):
        try:
            with contextlib.ExitStack() as stack:
                if self._context:
                    secured = self._context.wrap_socket(connection, server_side=True)
                    connection = stack.enter_context(secured)
                while piece := connection.recv(1 << 16):
                    self._sizes.append(len(piece))
        finally:
            self._ended.append(connection)

    def total(self):
        """Once every connection that was made has ended."""
        opened = self._box.witness.packets(SCRIPTED_ADDRESS, port=self._port, syn=True)
        count = len({packet.source_port for packet in opened})
        wait_for(lambda: len(self._ended) >= count, "the origin's connections to end")
        return sum(self._sizes)


def pour(inside, size, port=9000, start=b""):
    """Sends on a new connection, until that is done or cut."""
    with contextlib.suppress(OSError), inside.connect(SCRIPTED, port) as client:
        client.sendall(start + bytes(size))
        client.shutdown(socket.SHUT_WR)
        read_rest(client)


def in_parallel(inside, count, function, *arguments):
    clients = [inside.spawn(function, *arguments) for _ in range(count)]
    return [client.result(PATIENCE_S) for client in clients]


@each_scope
@pytest.mark.parametrize(("version", "scheme"), [("1.1", "http"), ("1.1", "https"), ("2", "https")])
def test_requests_past_the_rate_get_429(box, app, scope, version, scheme):
    inside = box.daemon(policy=limited({"host": H1, "inspect": True}, scope, requests="2/min"))
    answers = [curl(inside, version, f"{scheme}://{H1}/{n}", "-i") for n in range(3)]
    assert [answer.verdict for answer in answers] == [ALLOWED, ALLOWED, OVER]
    assert 40 <= int(answers[2].body.lower().split("retry-after:")[1].split()[0]) <= 60
    assert arrivals(app.log) == [("GET", "/0"), ("GET", "/1")]
    assert f"the {scope}'s rate of `requests`" in inside.audit.wait(reason="limit")["detail"]


def test_a_rate_counts_each_stream_and_comes_back(guard, app):
    inside = guard(policy=limited({"host": H2, "inspect": True}, requests="3/s"))
    client = Http2Client(inside, H2)
    streams = [client.request("GET", "/") for _ in range(8)]
    assert [client.response(each).verdict for each in streams] == 3 * [ALLOWED] + 5 * [OVER]
    assert client.streams[streams[-1]].headers["retry-after"] == "1"
    assert len(arrivals(app.log)) == 3
    wait_for(lambda: client.fetch("GET", "/").verdict == ALLOWED, "the next period")


@each_scope
def test_connections_past_the_rate_are_not_dialled(box, guard, scope):
    inside = guard(policy=limited({"host": "v4.example.com"}, scope, connections="2/min"))
    kept = inside.connect(WEB4, 80)
    assert [get(kept, host="v4.example.com").status for _ in range(3)] == [200] * 3
    assert curl(inside, "2", "https://v4.example.com/").verdict == ALLOWED
    assert refused(inside, "v4.example.com", WEB4)
    refusal = get(inside.connect(WEB4, 80), host="v4.example.com")
    assert (refusal.status, int(refusal.getheader("retry-after")) > 0) == (429, True)
    assert len(box.witness.packets(WEB4, syn=True)) == 2
    assert get(kept, host="v4.example.com").status == 200


@each_scope
def test_a_place_is_free_again_when_its_connection_ends(box, app, scope):
    inside = box.daemon(policy=limited({"host": H1}, scope, concurrent=2))
    plain, unread = inside.connect(H1, 80), inside.tls(H1)
    assert (get(plain).status, get(unread).status) == (200, 200)
    refusal = get(inside.connect(H1, 80), "/third")
    assert (refusal.status, refusal.getheader("retry-after")) == (429, "1")
    unread.close()
    wait_for(lambda: spent(box, inside, "concurrent") == [1], "a free place")
    assert get(inside.connect(H1, 80)).status == 200
    assert arrivals(app.log) == [("GET", "/")] * 3


def test_streams_take_places_too(box, app):
    inside = box.daemon(policy=limited({"host": H2, "inspect": True}, concurrent=2))
    client = Http2Client(inside, H2)
    stalled = [client.request("GET", "/stall") for _ in range(2)]
    assert client.fetch("GET", "/third").verdict == OVER
    app.log.wait_many(2, uri="/stall")
    client.cancel(stalled[0])
    wait_for(lambda: spent(box, inside, "concurrent") == [1], "a free place")
    assert client.fetch("GET", "/").verdict == ALLOWED
    assert ("GET", "/third") not in arrivals(app.log)


@each_scope
def test_a_url_is_limited_with_its_query(box, app, scope):
    inside = box.daemon(policy=limited({"host": H1, "inspect": True}, scope, url="100B"))
    longest = "/?".ljust(100, "a")
    for version, scheme in ("1.1", "http"), ("1.1", "https"), ("2", "https"):
        assert curl(inside, version, f"{scheme}://{H1}{longest}").verdict == ALLOWED
        assert curl(inside, version, f"{scheme}://{H1}{longest}a").reason == "limit"
    assert arrivals(app.log) == [("GET", longest)] * 3


@each_scope
def test_the_end_of_a_duration_cuts_what_is_live(box, app, scope):
    rules = [{"host": H1}, {"host": H2, "inspect": True}]
    limits = {"limits": {"duration": "5s"}}
    document = {"version": 1, "allow": rules, **limits}
    if scope == "rule":
        document = {"version": 1, "allow": [*({**r, **limits} for r in rules), "example.com"]}
    inside = box.daemon(policy=json.dumps(document))
    urls = f"http://{H1}/events", f"https://{H1}/events", f"https://{H2}/events"
    clients = [inside.spawn(curl, inside, "1.1", url) for url in urls]
    for answer in (client.result(PATIENCE_S) for client in clients):
        assert (answer.body, answer.exit != 0) == ("data: open\n\n", True)
    app.log.wait_many(3, closed="/events")
    assert curl(inside, "1.1", f"http://{H1}/").verdict == OVER
    assert curl(inside, "1.1", f"https://{H1}/").exit != 0
    assert len(arrivals(app.log)) == 3
    if scope == "rule":
        assert curl(inside, "1.1", "http://example.com/").verdict == ALLOWED
    operate(box, inside, "budgets", "--reset", check=True)
    assert curl(inside, "1.1", f"http://{H1}/").verdict == ALLOWED


@each_scope
def test_a_tcp_budget_is_spent_to_the_byte_over_many_connections(lab, box, guard, scope):
    sink = Sink(lab, box, 9000)
    inside = guard(policy=limited(TCP, scope, upload=f"{BUDGET}B"))
    for _ in range(10):
        pour(inside, 5000)
    assert [sink.total()] == spent(box, inside) == [50_000]
    in_parallel(inside, 16, pour, inside, 30_000)
    assert 50_000 < sink.total() <= BUDGET
    assert spent(box, inside) == [BUDGET]
    box.witness.clear()
    pour(inside, 1)
    inside.audit.wait(event="connect", verdict="deny", reason="limit")
    assert not box.witness.packets(SCRIPTED_ADDRESS)


def test_a_budget_holds_on_tls_that_is_not_read(lab, box, guard):
    """The origin relays to nginx, and so counts the bytes as they are on the wire."""
    lab.dns.set(SCRIPTED, SCRIPTED_ADDRESS)
    sizes = []

    def copy(source, target, sizes):
        with contextlib.suppress(OSError):
            while piece := source.recv(1 << 16):
                sizes.append(len(piece))
                target.sendall(piece)
        target.shutdown(socket.SHUT_WR)

    def relay(client):
        web = box.internet.connect(WEB4, 443)
        box.internet.spawn(copy, web, client, [])
        copy(client, web, sizes)

    box.internet.serve(SCRIPTED_ADDRESS, 443, relay)
    inside = guard(policy=limited({"host": SCRIPTED}, upload=f"{BUDGET}B"))
    (inside.dir / "body").write_bytes(bytes(30_000))
    (lab.web.files / "large").write_bytes(bytes(5 * BUDGET))
    assert len(curl(inside, "2", f"https://{SCRIPTED}/files/large").body) == 5 * BUDGET
    upload = curl, inside, "1.1", f"https://{SCRIPTED}/files/up", "-T", "body"
    done = [answer.exit == 0 for _ in range(2) for answer in in_parallel(inside, 4, *upload)]
    assert 4 <= sum(done) <= 6
    assert spent(box, inside) == [BUDGET]
    assert refused(inside, SCRIPTED, SCRIPTED_ADDRESS)
    assert 4 * 30_000 < sum(sizes) <= BUDGET
    assert not inside.audit.records(inspected=True)


def test_hellos_alone_spend_a_budget(lab, box):
    sink, opening = Sink(lab, box, 443), hello(SCRIPTED)
    inside = box.daemon(policy=limited({"host": SCRIPTED}, upload=f"{len(opening) * 5 // 2}B"))
    for _ in range(5):
        pour(inside, 0, 443, opening)
    assert 2 * len(opening) <= sink.total() <= len(opening) * 5 // 2


@each_scope
@pytest.mark.parametrize(("version", "scheme"), [("1.1", "http"), ("1.1", "https"), ("2", "https")])
def test_a_request_that_the_budget_does_not_cover_is_not_begun(box, app, scope, version, scheme):
    inside = box.daemon(policy=limited({"host": H1, "inspect": True}, scope, upload="10000B"))
    upload = curl, inside, version, f"{scheme}://{H1}/", "-d", "a" * 3000
    verdicts = sorted(answer.verdict for answer in in_parallel(inside, 5, *upload))
    assert verdicts == 3 * [ALLOWED] + 2 * [OVER]
    assert curl(inside, version, f"{scheme}://{H1}/?{'a' * 1000}").verdict == OVER
    assert curl(inside, version, f"{scheme}://{H1}/", "-H", "x: " + "a" * 1000).verdict == OVER
    assert curl(inside, version, f"{scheme}://{H1}/small").verdict == ALLOWED
    assert arrivals(app.log) == 3 * [("POST", "/")] + [("GET", "/small")]


@pytest.mark.parametrize(("version", "scheme"), [("1.1", "http"), ("1.1", "https"), ("2", "https")])
def test_bodies_of_unknown_length_are_cut_at_the_budget(lab, box, guard, version, scheme):
    sink = Sink(lab, box, 443, tls=True) if scheme == "https" else Sink(lab, box, 80)
    inside = guard(policy=limited({"host": SCRIPTED, "inspect": True}, upload="2000000B"))

    def upload():
        with open("/dev/zero") as endless:
            url = f"{scheme}://{SCRIPTED}/"
            return curl(inside, version, url, "-T", "-", "-H", "Expect:", stdin=endless)

    assert all(answer.status != 200 for answer in in_parallel(inside, 4, upload))
    assert 0 < sink.total() <= 2_000_000
    assert spent(box, inside) == [2_000_000]


def test_a_declared_length_is_kept_for_its_request_until_that_ends(box, app):
    inside = box.daemon(policy=limited({"host": H1}, upload="10000B"))
    head = f"POST / HTTP/1.1\r\nHost: {H1}\r\nContent-Length: 6000\r\n\r\n".encode()
    slow, rival = inside.connect(H1, 80), inside.connect(H1, 80)
    slow.sendall(head)
    app.log.wait(method="POST")
    rival.sendall(head)
    assert response(rival).status == 429
    slow.close()
    inside.audit.wait(event="close")
    assert curl(inside, "1.1", f"http://{H1}/", "-d", "a" * 9000).json()["size"] == 9000
    assert len(arrivals(app.log)) == 2


def test_tiny_chunks_pay_for_their_framing(lab, box):
    lab.dns.set(SCRIPTED, SCRIPTED_ADDRESS)
    listener = box.internet.listen(SCRIPTED_ADDRESS, 80)
    client = box.daemon(policy=limited({"host": SCRIPTED}, upload="1000B")).connect(SCRIPTED, 80)
    head = f"POST / HTTP/1.1\r\nHost: {SCRIPTED}\r\nTransfer-Encoding: chunked\r\n\r\n"
    client.sendall(head.encode())
    origin = box.internet.accept(listener)
    total = len(read_until(origin, b"\r\n\r\n"))
    with contextlib.suppress(ConnectionError):
        while total <= 1000:
            client.sendall(b"1\r\nx\r\n")
            if not (chunk := read(origin, 6)):
                break
            total += len(chunk)
    assert 400 < total <= 1000
    assert response(client).status == 429


@pytest.mark.parametrize(("size", "status"), [(10, 200), (2000, 429)])
def test_trailers_are_paid_for(box, app, size, status):
    client = box.daemon(policy=limited({"host": H1}, upload="1000B")).connect(H1, 80)
    head = f"POST /up HTTP/1.1\r\nHost: {H1}\r\nTransfer-Encoding: chunked\r\n\r\n"
    client.sendall(f"{head}0\r\nX-Sent: {'x' * size}\r\n\r\n".encode())
    assert response(client).status == status
    sent = b"".join(packet.payload for packet in box.witness.packets(HTTP1_ONLY))
    assert (b"xxxx" in sent) == (status == 200)


@pytest.mark.parametrize("scheme", ["ws", "wss"])
def test_a_websocket_is_cut_at_the_budget(lab, box, scheme):
    lab.dns.set(SCRIPTED, SCRIPTED_ADDRESS)
    inside = box.daemon(policy=limited({"host": SCRIPTED, "inspect": True}, upload="10500B"))
    port, arrived = 443 if scheme == "wss" else 80, []
    serving = {"sock": box.internet.listen(SCRIPTED_ADDRESS, port).dup()}
    dialling = {"sock": inside.connect(SCRIPTED, port), "compression": None}
    if scheme == "wss":
        serving["ssl"] = server_context(lab.web.certificate, lab.web.key)
        dialling["ssl"] = ssl.create_default_context(cafile=inside.bundle)
        dialling["server_hostname"] = SCRIPTED

    async def echo(peer):
        with contextlib.suppress(websockets.ConnectionClosed):
            async for message in peer:
                arrived.append(len(message))
                await peer.send(message)

    async def talk():
        async with (
            websockets.serve(echo, **serving),
            websockets.connect(f"{scheme}://{SCRIPTED}/", **dialling) as peer,
        ):
            for _ in range(20):
                await peer.send(bytes(1000))
                await peer.recv()

    with pytest.raises(websockets.ConnectionClosedError):
        asyncio.run(asyncio.wait_for(talk(), PATIENCE_S))
    assert arrived == [1000] * 10


def test_what_is_spent_outlives_a_restart_a_crash_and_a_reload(lab, box):
    sink, text = Sink(lab, box, 9000), limited(TCP, upload=f"{BUDGET}B", connections="100/h")
    first = box.daemon(policy=text)
    pour(first, 50_000)
    first.stop()
    inside = box.daemon("--state-dir", first.state_dir, policy=text)
    assert spent(box, inside) == [50_000]

    pour(inside, 50_000)
    inside.kill_worker()
    [after_crash] = spent(box, inside)
    assert 100_000 <= after_crash <= 100_000 + BUDGET // 64
    assert spent(box, inside, "connections") == [2]

    [before] = ask(box, inside, "budgets")
    inside.policy.write_text(limited(TCP, before=["example.com"], upload="150000B"))
    operate(box, inside, "reload", check=True)
    [moved] = ask(box, inside, "budgets")
    assert moved["rule"] != before["rule"]
    assert moved["upload"] == {"limit": 150_000, "spent": after_crash}
    pour(inside, BUDGET)
    assert 100_000 <= sink.total() <= 150_000


def test_a_budget_that_a_reload_adds_holds_on_a_live_stream(lab, box):
    lab.dns.set(SCRIPTED, SCRIPTED_ADDRESS)
    listener = box.internet.listen(SCRIPTED_ADDRESS, 9000)
    inside = box.daemon(policy=json.dumps({"version": 1, "allow": [TCP]}))
    client = inside.connect(SCRIPTED, 9000)
    client.sendall(bytes(BUDGET))
    origin = box.internet.accept(listener)
    assert len(read(origin, BUDGET)) == BUDGET
    inside.policy.write_text(limited(TCP, upload="1000B"))
    operate(box, inside, "reload", check=True)
    client.sendall(bytes(600))
    assert len(read(origin, 600)) == 600
    client.sendall(bytes(600))
    assert len(read_rest(origin)) <= 400


def test_each_guest_has_a_budget_and_a_new_guest_inherits_nothing(lab, box):
    sink, first, second = Sink(lab, box, 9000), Guest(box, 1), Guest(box, 2)
    inside = box.daemon("--interface", "tap*", policy=limited(TCP, upload="1000B"))
    for guest, size in (first, 1000), (first, 1), (second, 700):
        pour(guest, size)
    assert sink.total() == 1700
    [only] = ask(box, inside, "budgets", "--sandbox", "tap2")
    assert (only["sandbox"], only["upload"]["spent"]) == ("tap2", 700)

    box.ip("link delete tap1")
    wait_for(lambda: spent(box, inside) == [700], "the guest to go")
    anew = Guest(box, 1)
    wait_for(lambda: sorted(spent(box, inside)) == [0, 700], "the new guest")
    pour(anew, 900)
    assert sink.total() == 2600
    operate(box, inside, "budgets", "--reset", "--sandbox", "tap2", check=True)
    assert sorted(spent(box, inside)) == [0, 900]


def test_an_address_rule_does_not_undo_a_named_limit(lab, box):
    text = limited({"host": "v4.example.com"}, before=[f"{WEB4}:80", f"{WEB4}:443"], requests="1/h")
    inside = box.daemon(policy=text)
    assert curl(inside, "1.1", "http://v4.example.com/").verdict == ALLOWED
    assert curl(inside, "1.1", "http://v4.example.com/").verdict == OVER
    assert curl(inside, "1.1", "https://v4.example.com/").status != 200
    assert curl(inside, "1.1", f"http://{WEB4}/last").verdict == ALLOWED
    lab.web.log.wait(uri="/last")
    assert arrivals(lab.web.log) == [("GET", "/"), ("GET", "/last")]


def test_a_named_limit_holds_for_a_client_that_waits_until_the_dial(lab, box):
    lab.dns.set(SCRIPTED, SCRIPTED_ADDRESS)
    listener = box.internet.listen(SCRIPTED_ADDRESS, 443)
    text = limited({"host": SCRIPTED}, before=[f"{SCRIPTED_ADDRESS}:443"], connections="1/h")
    inside = box.daemon(policy=text)
    for arrives in hello(SCRIPTED), b"":
        client = inside.connect(SCRIPTED_ADDRESS, 443)
        origin = box.internet.accept(listener)
        client.sendall(hello(SCRIPTED))
        client.shutdown(socket.SHUT_WR)
        assert read_rest(origin) == arrives
    inside.audit.wait(reason="limit", host=SCRIPTED)


def test_budgets_shows_what_is_spent_and_logs_a_reset(lab, box, guard):
    sink = Sink(lab, box, 9000)
    limits = {"connections": "200/s", "concurrent": 20, "url": "2000B", "duration": "8h"}
    rule = {**TCP, "limits": {"upload": "1000B", "connections": "5/min"}}
    inside = guard(policy=limited(rule, "sandbox", **limits))
    pour(inside, 1000)
    lines = operate(box, inside, "budgets", check=True).stdout.splitlines()
    rows = [" ".join(line.split()) for line in lines]
    assert "upload 1000 of 1000 bytes (reached)" in rows
    assert "connections 1 of 5/min" in rows
    assert "url at most 2000 bytes" in rows
    assert any(row.startswith("duration ") and row.endswith(" of 8h") for row in rows)
    assert ask(box, inside, "budgets", "--reset")[1]["upload"]["spent"] == 0
    assert inside.audit.wait(event="control", action="budgets-reset")["uid"] == 0
    pour(inside, 1000)
    assert sink.total() == 2000


def test_budgets_says_when_there_are_none(box):
    inside = box.daemon("--allow", "example.com")
    assert operate(box, inside, "budgets", check=True).stdout == "No policy in force has limits.\n"
    assert ask(box, inside, "budgets") == []
    unknown = operate(box, inside, "budgets", "--reset", "--sandbox", "tap9")
    assert (unknown.returncode, "tap9" in unknown.stderr) == (1, True)
    assert not inside.audit.records(action="budgets-reset")
