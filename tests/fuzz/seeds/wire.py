"""Inputs for the targets that read the network: hello, http1 and dns."""

import hashlib
import struct


def vector(size: int, data: bytes) -> bytes:
    return len(data).to_bytes(size, "big") + data


def record(kind: int, data: bytes) -> bytes:
    return bytes([kind, 3, 3]) + vector(2, data)


def hello(name: bytes, extensions: bytes = b"") -> bytes:
    names = b"\0\0" + vector(2, vector(2, b"\0" + vector(2, name)))
    start = b"\3\3" + bytes(32) + vector(1, b"") + vector(2, b"\x13\1") + vector(1, b"\0")
    return b"\1" + vector(3, start + vector(2, names + extensions))


def labels(name: str) -> bytes:
    return b"".join(vector(1, label.encode()) for label in name.split(".")) + b"\0"


def message(flags: int, kind: int, *sections: list[bytes]) -> bytes:
    counts = [*map(len, sections), 0, 0, 0][:3]
    question = labels("www.example.com") + struct.pack(">HH", kind, 1)
    records = b"".join(each for section in sections for each in section)
    return struct.pack(">6H", 0x1234, flags, 1, *counts) + question + records


def resource(owner: bytes, kind: int, data: bytes) -> bytes:
    return owner + struct.pack(">HHI", kind, 1, 300) + vector(2, data)


def report(*attributes: tuple[int, bytes]) -> bytes:
    body = bytes(4)
    for kind, value in attributes:
        body += struct.pack("=HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)
    return struct.pack("=IHHII", 16 + len(body), 4 << 8, 0, 0, 0) + body


HELLO = hello(b"Example.com.")
RETRY_RANDOM = hashlib.sha256(b"HelloRetryRequest").digest()

ASKED, ALIAS = b"\xc0\x0c", labels("cdn.example.net")
CNAME = resource(ASKED, 5, ALIAS)
SOA = resource(labels("example.com"), 6, b"\0\0" + struct.pack(">5I", 1, 2, 3, 4, 30))
OPT = b"\0" + struct.pack(">HHIH", 41, 1232, 0, 0)
UDP = struct.pack(">4H", 4000, 443, 8, 0) + bytes(64)
IPV4 = b"\x45" + bytes(8) + b"\x11\0\0" + bytes([192, 0, 2, 1, 203, 0, 113, 10]) + UDP
IPV6 = b"\x60" + bytes(7) + 2 * (b"\x20\1\x0d\xb8" + bytes(12)) + b"\x2c" + bytes(7)

HOST = b"Host: example.com\r\n"
CHUNKED = b"Transfer-Encoding: chunked\r\n\r\n3;a=b\r\nabc\r\n0\r\nSum: 1\r\n\r\n"
UPGRADE = b"Connection: upgrade\r\nUpgrade: websocket\r\n\r\n"

SEEDS = {
    "hello": {
        "plain": record(22, HELLO),
        "address": record(22, hello(b"203.0.113.10")),
        "ech": record(22, hello(b"example.com", b"\xfe\x0d" + vector(2, b"x"))),
        "fragments": record(22, HELLO[:2]) + record(22, HELLO[2:]),
        "second": record(22, HELLO) + record(20, b"\1") + record(23, b"early") + record(22, HELLO),
        "retry-request": record(21, b"\1\x70")
        + record(22, b"\2" + vector(3, b"\3\3" + RETRY_RANDOM)),
    },
    "http1": {
        "get": b"GET /a?b HTTP/1.1\r\n" + HOST + b"TE: trailers\r\nConnection: a\r\nA: b \r\n\r\n",
        "absolute": b"PUT http://[2001:db8::1]:80?a HTTP/1.0\r\nContent-Length: 2\r\n\r\nab",
        "chunked": b"POST / HTTP/1.1\r\n" + HOST + CHUNKED,
        "upgrade": b"GET / HTTP/1.1\r\n" + HOST + UPGRADE,
        "connect": b"CONNECT example.com:443 HTTP/1.1\r\n" + HOST + b"\r\n",
        "options": b"\r\nOPTIONS * HTTP/1.1\r\n" + HOST + b"\r\n",
        "extension": "LIST_2 /é?à HTTP/1.1\n".encode() + HOST + b"A: b\r\n\tc\r\n\n",
        "upgrade-body": b"POST / HTTP/1.1\r\nConnection: a\r\nContent-Length: 2\r\n"
        + HOST
        + UPGRADE
        + b"ab",
        "response-sloppy": b"HTTP/1.1  200 \1\nA : b\n c\nd\nE: \1\nContent-Length: 2, 2\n\nab",
        "response-sloppy-chunks": b"HTTP/1.0 200 OK\nContent-Length : 1\n"
        b"Transfer-Encoding: identity, chunked\n\n2 ;a\nab\n0\nT : v\n\n",
        "response": b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nab",
        "response-chunked": b"HTTP/1.1 200 OK\r\n" + CHUNKED,
        "response-unframed": b"HTTP/1.0 404\r\nA:\r\n\r\nab",
        "response-switch": b"HTTP/1.1 101 Switching Protocols\r\n" + UPGRADE,
    },
    "dns": {
        "query": message(0x0100, 1),
        "query-edns": message(0x0100, 28, [], [], [OPT]),
        "reply": message(0x8180, 1, [CNAME, resource(ALIAS, 1, bytes([203, 0, 113, 10]))]),
        "reply-ipv6": message(0x8180, 28, [resource(ASKED, 28, b"\x20\1\x0d\xb8" + bytes(12))]),
        "reply-alias": message(0x8180, 1, [CNAME]),
        "reply-no-name": message(0x8183, 1, [], [SOA]),
        "ipv4": IPV4,
        "ipv6": IPV6 + b"\x11" + bytes(7) + UDP,
        "report": report((10, b"postern deny 1\0"), (11, bytes(4)), (9, IPV4)),
    },
}

WORDS = {
    "hello": [b"\x16\3\1", b"\x14\3\3\0\1\1", b"\xfe\x0d", b"\xff\xce", b"::1", RETRY_RANDOM],
    "http1": [
        *b"GET HEAD POST CONNECT TRACE PRI HTTP/1.0 HTTP/2.0 https:// 100 204 304 close".split(),
        *b"LIST chunked gzip identity keep-alive upgrade h2c trailers %2e /../".split(),
        *(name + b": " for name in b"Host Content-Length Transfer-Encoding Connection TE".split()),
        *(
            b"\r\n",
            b"\r\n ",
            b"\n\t",
            b" :",
            b"\r\n\r\n",
            b"0\r\n\r\n",
            b"Proxy-Connection: ",
            HOST,
            UPGRADE,
        ),
    ],
    "dns": [ASKED, ALIAS, CNAME, SOA, OPT, b"\0\1\0\1", b"\0\xfa", b"postern allow 7\0"],
}
