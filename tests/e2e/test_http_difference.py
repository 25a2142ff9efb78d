"""The same exchange with and without postern has the same result."""

import http.client
import random
import socket
from dataclasses import dataclass

import h2.config
import h2.connection
import h2.events
import hpack
import pytest
from hyperframe import frame as frames
from inspecting import SCRIPTED, SCRIPTED_ADDRESS, curl, inspected, server_context
from streams import read, read_until

from lab.wait import wait_for

SEED, CASES = 12, 120
# curl shows these, which are about one connection or no field at all. postern writes its own.
UNCOMPARED = ("content-length", "transfer-encoding", "connection", "not a name")
PHRASES = [b" OK", b"", b" ", b"  Two  words ", b" caf\xe9"]
FIELDS = [
    b"X-A: b",
    b"X-Tight:b",
    b"X-Padded: \t b c \t",
    b"X-Spaced : b",
    b"X-Empty:",
    b"X-Latin: caf\xe9",
    b"X-Control: a\x01b\x7f",
    b"X-Folded: a\n\tb",
    b"Not A Name: b",
    b"Set-Cookie: a=1\nSet-Cookie: b=2",
    b"Connection: close",
]
SIZED = [
    b"Content-Length: #",
    b"content-length:\t00#\t",
    b"Content-Length: #\nContent-Length: #",
    b"Content-Length: #, #",
    b"Content-Length : #",
    b"Transfer-Encoding: identity\nContent-Length: #",
]
CHUNKED = [
    b"Transfer-Encoding: chunked",
    b"transfer-encoding:CHUNKED\t",
    b"Transfer-Encoding: identity, chunked",
    b"Content-Length: 1\nTransfer-Encoding: chunked",
]
CHUNK_SIZES = [b"%x", b"%X", b"00%x", b"%x ", b"%x;a", b'%x ; a = "b\\"c";d']


def some_body(rng):
    size = rng.choice([0, 1, 17, 3000, 70_000])
    return (rng.randbytes(size // 2) + b"\r\n0\r\n\r\nHTTP/1.1 200 OK\n\n" * size)[:size]


def in_chunks(rng, body, end, trailers):
    text = b""
    while body:
        size = min(len(body), rng.choice([1, 100, 20_000]))
        text += rng.choice(CHUNK_SIZES) % size + end() + body[:size] + end()
        body = body[size:]
    return text + b"0" + end() + b"".join(line + end() for line in trailers) + end()


def some_response(rng):
    """The pieces in which to send it, and its body."""
    endings = rng.choice([[b"\r\n"], [b"\n"], [b"\r\n", b"\n"]])

    def end():
        return rng.choice(endings)

    body, framing = some_body(rng), rng.choice([*SIZED, *CHUNKED, None])
    fields = rng.sample(FIELDS, rng.randint(0, 4))
    if framing:
        fields.insert(rng.randint(0, len(fields)), framing.replace(b"#", b"%d" % len(body)))
    status = b"HTTP/1.%d %d" % (rng.randint(0, 1), rng.choice([200, 404, 599]))
    lines = b"\n".join([status + rng.choice(PHRASES), *fields, b""]).split(b"\n")
    text = rng.choice([b"", b"", b"HTTP/1.1 103 Early Hints" + end() + end()])
    text += b"".join(line + end() for line in lines)
    trailers = rng.choice([[], [b"X-Sum: 1"], [b"X-Sum : 1"]])
    text += in_chunks(rng, body, end, trailers) if framing in CHUNKED else body
    cut = rng.randint(1, min(len(text), 200))
    return [text[:cut], text[cut:]], body


def fields_in(dump):
    """Those of the final head that curl wrote, without the white space that means nothing."""
    heads = dump.replace(b"\r\n", b"\n").split(b"\n\n")
    head = heads[1] if b" 103 " in heads[0].split(b"\n")[0] else heads[0]
    text = head.replace(b"\n\t", b" ").translate(bytes.maketrans(b"\x01\x7f", b"  "))
    fields = (line.partition(":") for line in text.decode("latin-1").split("\n")[1:])
    named = [(name.strip().lower(), value.split()) for name, _, value in fields]
    return [field for field in named if field[0] not in UNCOMPARED]


def fetch_all(place, directory, scheme, *options):
    """One curl fetches every case. For each: its exit code and status, its fields and its body."""
    directory.mkdir()
    directory.chmod(0o777)
    command = ["curl"]
    for number in range(CASES):
        command += ["-s", *options, "-w", "%{exitcode} %{http_code}\n"]
        command += ["-D", directory / f"{number}.head", "-o", directory / f"{number}.body"]
        command += [f"{scheme}://{SCRIPTED}/{number}", "--next"]
    outcomes = place.run(command[:-1]).stdout.splitlines()
    results = []
    for number, outcome in enumerate(outcomes):
        head, body = directory / f"{number}.head", directory / f"{number}.body"
        assert outcome.startswith("0 "), (number, head.read_bytes())
        results.append((outcome, fields_in(head.read_bytes()), body.read_bytes()))
    return results


@pytest.mark.parametrize(("scheme", "version"), [("http", "--http1.1"), ("https", "--http2")])
def test_curl_gets_the_same_from_a_sloppy_origin(lab, box, scheme, version):
    rng = random.Random(f"{SEED} {scheme}")
    responses = [some_response(rng) for _ in range(CASES)]
    context = server_context(lab.web.certificate, lab.web.key)

    def answer(peer):
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if scheme == "https":
            peer = context.wrap_socket(peer, server_side=True)
        with peer:
            number = int(read_until(peer, b"\r\n\r\n").split()[1][1:])
            for piece in responses[number][0]:
                peer.sendall(piece)
            if scheme == "https":
                peer.setblocking(False)  # The close_notify is sent, and no answer is awaited.
                peer.unwrap()

    lab.dns.set(SCRIPTED, SCRIPTED_ADDRESS)
    box.internet.serve(SCRIPTED_ADDRESS, 80 if scheme == "http" else 443, answer)
    direct = fetch_all(box, box.dir / "direct", scheme, version)
    assert [body for _, _, body in direct] == [body for _, body in responses]
    inside = inspected(box.daemon, SCRIPTED)
    guarded = fetch_all(inside, box.dir / "guarded", scheme, version)
    for expected, got, (pieces, _) in zip(direct, guarded, responses, strict=True):
        assert got == expected, b"".join(pieces)[:400]
    assert len(inside.audit.wait_many(CASES, event="request", verdict="allow")) >= CASES


@dataclass
class Request:
    line: bytes
    fields: list
    body: bytes


def read_request(peer):
    """As a server that shares no code with postern reads it."""
    with peer.makefile("rb") as stream:
        line, fields = stream.readline(), http.client.parse_headers(stream)
        if fields["expect"]:
            peer.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
        body = stream.read(int(fields.get("content-length", 0)))
        while fields["transfer-encoding"]:
            size = int(stream.readline(), 16)
            body += stream.read(size + 2)[:size]
            if size == 0:
                break
    named = sorted((name.lower(), value.strip()) for name, value in fields.items())
    return Request(line, named, body)


def some_request(rng, upload):
    """Options for curl."""
    methods = ["GET", "POST", "LIST", "QUERY", "M-SEARCH", "PURGE_v2", "list", "!#$%&'*+.^`|~"]
    targets = ["/", "/p?q=é", "/日本/à", "/a%2Fb;c?d=[e]&f={g}|^", "//a/../b", '/"<>`']
    fields = ["X-A: b", "X-Empty;", "X-Padded: \t b \t", "X-Text: é", "Expect: 100-continue"]
    options = ["-X", rng.choice(methods), "--request-target", rng.choice(targets)]
    for field in rng.sample(fields, rng.randint(0, 3)):
        options += ["-H", field]
    if rng.random() < 0.7:
        body = some_body(rng)
        upload.write_bytes(body)
        options += ["--data-binary", f"@{upload}"]
        if body and rng.random() < 0.5:  # curl 7.88 never ends an empty one.
            options += ["-H", "Transfer-Encoding: chunked"]
    return options


def test_the_origin_gets_the_same_from_curl(lab, box):
    rng, arrived, command = random.Random(SEED), [], ["curl"]
    for number in range(CASES):
        options = some_request(rng, box.dir / f"{number}.upload")
        command += ["-sSf", *options, f"http://{SCRIPTED}/", "--next"]

    def answer(peer):
        arrived.append(read_request(peer))
        peer.sendall(b"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n")

    lab.dns.set(SCRIPTED, SCRIPTED_ADDRESS)
    box.internet.serve(SCRIPTED_ADDRESS, 80, answer)
    box.run(command[:-1], check=True)
    inside = box.daemon("--allow", SCRIPTED)
    inside.run(command[:-1], check=True)
    assert len(arrived) == 2 * CASES
    assert arrived[CASES:] == arrived[:CASES]
    inside.audit.wait_many(CASES, event="request", verdict="allow")


@pytest.mark.parametrize("version", ["1.1", "2"])
def test_blanks_around_an_http2_value_are_trimmed(lab, box, version):
    context = server_context(lab.web.certificate, lab.web.key)
    context.set_alpn_protocols(["h2"])
    unchecked = {"validate_outbound_headers": False, "normalize_outbound_headers": False}

    def answer(peer):
        server = h2.connection.H2Connection(h2.config.H2Configuration(False, **unchecked))
        server.initiate_connection()
        with context.wrap_socket(peer, server_side=True) as tls:
            while data := tls.recv(65536):
                for event in server.receive_data(data):
                    if isinstance(event, h2.events.RequestReceived):
                        head = [(":status", "200"), ("x-a", "\tb c "), ("x-blank", " ")]
                        server.send_headers(event.stream_id, head, end_stream=True)
                tls.sendall(server.data_to_send())

    lab.dns.set(SCRIPTED, SCRIPTED_ADDRESS)
    box.internet.serve(SCRIPTED_ADDRESS, 443, answer)
    assert curl(box, "2", f"https://{SCRIPTED}/").status == 200
    got = curl(inspected(box.daemon, SCRIPTED), version, f"https://{SCRIPTED}/", "-i")
    assert got.status == 200
    assert "\nx-a: b c\nx-blank: \n" in got.body


class FrameClient:
    """HTTP/2 in the clear, with no state that would keep it from breaking the rules."""

    def __init__(self, place):
        self.socket, self.encoder = place.connect(SCRIPTED, 80), hpack.Encoder()
        self.socket.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        self.send(frames.SettingsFrame())

    def send(self, *sent):
        self.socket.sendall(b"".join(frame.serialize() for frame in sent))

    def head(self, *flags, stream=1, kind=frames.HeadersFrame):
        fields = {":method": "GET", ":scheme": "http", ":path": "/a", ":authority": SCRIPTED}
        return kind(stream, self.encoder.encode(fields), flags=flags)

    def receive(self):
        header = read(self.socket, 9)
        assert header, "the connection was closed without a GOAWAY"
        frame, size = frames.Frame.parse_frame_header(memoryview(header))
        frame.parse_body(memoryview(read(self.socket, size)))
        return frame

    def reaction(self):
        """The first error; None if two pings in turn are answered without one."""
        for _ in range(2):
            self.send(frames.PingFrame(0, b"12345678"))
            while not isinstance(frame := self.receive(), frames.PingFrame):
                if isinstance(frame, frames.GoAwayFrame | frames.RstStreamFrame):
                    return type(frame).__name__, frame.error_code
        return None


def react_on_closed_stream(place, closing, late):
    client = FrameClient(place)
    whole, before = ("END_HEADERS", "END_STREAM"), []
    if closing == "reset":
        before = [client.head("END_HEADERS"), frames.RstStreamFrame(1, 8)]
    elif closing == "half-closed":
        before = [client.head(*whole)]
    elif closing != "idle":
        client.send(client.head(*whole, stream=3 if closing == "skipped" else 1))
        while "END_STREAM" not in client.receive().flags:
            pass
    frame = {
        "DATA": lambda: frames.DataFrame(1, b"late", flags=["END_STREAM"]),
        "HEADERS": lambda: client.head(*whole),
        "CONTINUATION": lambda: client.head("END_HEADERS", kind=frames.ContinuationFrame),
        "RST_STREAM": lambda: frames.RstStreamFrame(1, 8),
        "WINDOW_UPDATE": lambda: frames.WindowUpdateFrame(1, 100),
        "PRIORITY": lambda: frames.PriorityFrame(1),
    }[late]()
    client.send(*before, frame)
    with client.socket:
        return client.reaction()


def test_frames_on_closed_streams_are_answered_as_nghttpd_does(lab, box):
    """The cases of h2spec's section 5.1, and the rest of their table."""
    lab.dns.set(SCRIPTED, SCRIPTED_ADDRESS)
    (box.dir / "a").write_text("a")
    box.internet.popen(["nghttpd", "--no-tls", "-d", box.dir, "-a", SCRIPTED_ADDRESS, "80"])
    wait_for(lambda: box.socket(socket.AF_INET).connect_ex((SCRIPTED_ADDRESS, 80)) == 0, "nghttpd")
    cases = [
        (closing, late)
        for closing in ("idle", "half-closed", "reset", "ended", "skipped")
        for late in ("DATA", "HEADERS", "CONTINUATION", "RST_STREAM", "WINDOW_UPDATE", "PRIORITY")
    ]
    direct = {case: react_on_closed_stream(box, *case) for case in cases}
    assert direct["half-closed", "DATA"] == ("GoAwayFrame", 5)
    inside = box.daemon("--allow", SCRIPTED)
    assert {case: react_on_closed_stream(inside, *case) for case in cases} == direct
    inside.audit.wait(verdict="deny", reason="malformed")
