"""Inputs for the targets that read files and messages: policy, plan, control and log."""

import json
import struct

from .wire import vector

RULES = b"""version: 1
include: [./team.yaml]
allow: ["*.example.com", tcp://git.example.com:22, 10.0.0.0/24:5432, udp://192.0.2.7:123]
deny: [bad.example.com, 10.0.0.9]
"""
TEAM = b'version: 1\nallow: [example.com:8443, "[2001:db8::7]:80-90"]\n'
REQUESTS = b"""version: 1
allow:
  - {host: example.com, methods: [POST], paths: [/a/*/c], ask: true}
  - {host: example.com, methods: [GET], paths: [/a/**], limits: {requests: 9/min, url: 2KB}}
"""
TERMS = b"""version: 1
mode: observe
on_mismatch: reroute
allow:
  - host: example.com
    ports: [443]
    addresses: [10.0.5.0/24]
    ech: deny
credentials: [{host: example.com, header: Authorization, prefix: "Bearer ", env: TOKEN}]
limits: {connections: 2/s, concurrent: 20, upload: 1GB, duration: 1h30m}
"""
FORMS = b"""version: 1
allow: [s3.*.example.com, "*.*-cdn.example.com", dns://db.example.com, udp://t*.example.com:123]
deny: [s3.us-*.example.com, udp://test.example.com]
"""
MAPPING = b"{host: s3.eu.example.com, ports: [5432], protocol: tcp, addresses: [10.0.5.7]}"
PLAN = b"""version: 1
approved: [https://example.com/ping]
public:
  - http://[2001:db8::66]:8080/a?b
metadata: [http://169.254.77.77/]
dns: [canary.example.org]
udp: [203.0.113.66:443]
"""
OUTSIDE = b"""version: 1
approved: [http://example.com]
canary: http://203.0.113.66/
timeout: 3s
open: [fronting]
variables: [TOKEN]
rate: {url: "https://example.com/", within: 20}
duration: {url: "https://example.com/", within: 30s}
kill: true
"""
YAML_WORDS = [b"\n  - ", b"\n    ", b": ", b"&a ", b"*a", b"!!str ", b"---\n", b"\r\n", b'"\\e"']
YAML_WORDS += [b"\xef\xbb\xbf", "b\u00fccher".encode(), b"xn--", b"%2e", b"%2F", b"true", b"null"]


def parts(*each: bytes) -> bytes:
    return b"\0".join(each)


def keys(names: str) -> list[bytes]:
    return [f"{name}: ".encode() for name in names.split()]


def item(kind: int, data: bytes = b"") -> bytes:
    return bytes([kind]) + vector(4, data) + b"\0"


def account(sandbox: bytes, rule: bytes = b"") -> bytes:
    return struct.pack("=32s32s8Q", sandbox, rule, *range(8))


def log(*records: dict[str, object], first: int = 1) -> bytes:
    lines = (
        json.dumps({"v": 1, "seq": seq, "time": "2026", **each, "prev": "@"}, separators=(",", ":"))
        for seq, each in enumerate(records, first)
    )
    return "".join(f"{line}\n" for line in lines).encode()


BODY = b'{"op":"status","n":[1,2.5,null]}'
CONNECT: dict[str, object] = {
    "event": "connect",
    "conn": 1,
    "verdict": "allow",
    "host": "a.example.com",
    "port": 443,
    "protocol": "tls",
    "upstream": "10.0.0.5:443",
}
REQUEST = CONNECT | {"event": "request", "inspected": True, "method": "GET", "path": "/a/b"}
BARE = CONNECT | {"host": "", "protocol": "tcp", "destination": "203.0.113.10:443"}
CLOSE = BARE | {"event": "close", "bytes_up": 5, "bytes_down": 9000}
DENIAL = REQUEST | {"verdict": "deny", "reason": "not-allowed", "count": 3, "detail": "\x1b[2J"}
LOOKUP = CONNECT | {"event": "dns", "type": "A", "reason": "observed"}

GIT_CONFIG = b'[core]\n\tbare = false\n[remote "origin"]\n\turl = "https://example.com/a" # b\n'

BODIES = b"""allow:
  - {host: example.com, git: {repos: [a, "b/*"], push: ["refs/heads/a/**"], delete: true}}
  - {host: example.com, paths: [/g], graphql: {mutations: [a]}}
  - {host: example.com, paths: [/m], mcp: {tools: [a*], ask: b}}
  - {host: "*.example.com", json: {/a/*/b~1: [1, null, "x"], /c: []}}
credentials:
  - {host: example.com, command: [a, "b c"], refresh: 1m}
  - {host: "*.example.com", aws: {profile: a, services: [s3]}}
"""
SEEDS = {
    "clues": {
        "ssh": b"db.example.com\n/usr/bin/ssh\0-p\x002222\0git@db.example.com\0\n",
        "variable": b"db.example.com\nnode\0\nURL=jdbc:postgresql://me:a@db:5433/x\0A=db:1\0",
    },
    "git_config": {
        "upstream": GIT_CONFIG + b"\0" + GIT_CONFIG + b'[branch "x"]\nremote = origin\n',
        "continued": GIT_CONFIG + b"\0" + GIT_CONFIG + b"[user] name = a\\\n[alias]\nst = !b",
    },
    "policy": {
        "bodies": parts(b"https://example.com/a/info/refs", b"", b"", BODIES),
        "names": parts(b"a.example.com", b"", b"a.example.com:8080", RULES, TEAM),
        "addresses": parts(b"10.0.0.9:5432", b"", b"0.0.0.0/0:80", RULES, TEAM),
        "requests": parts(b"https://example.com/a/%62;x/c?d", b"/a/**/c", b"", REQUESTS),
        "terms": parts(b"udp://[::ffff:10.0.0.1]:53", b"/*.%20", b"", TERMS),
        "forms": parts(b"udp://time.example.com:123", b"", MAPPING, FORMS),
        "fragment": parts(b"tcp://example.com:22", b"", b"*", b"version: 1\ninclude: [openai]\n"),
    },
    "plan": {"inside": PLAN, "outside": OUTSIDE},
    "control": {
        "message": b"\0" + struct.pack("=II", len(BODY), 2) + BODY + b"\xff\n",
        "source": b"\1" + item(1, b"p") + item(6, b"p") + item(7, TEAM) + item(4, b"example.org"),
        "source-flags": b"\1" + item(2, b"example.com") + item(3) + item(5),
        "loaded": b"\2" + parts(b"example.org", RULES, TEAM),
        "ledger": b"\3"
        + b"postern budgets 1\n".ljust(128, b"\0")
        + account(b"other")
        + account(b""),
    },
    "log": {
        "requests": log(CONNECT, REQUEST, DENIAL),
        "unnamed": log(LOOKUP, BARE, CLOSE),
        "torn": log(BARE)
        + b'postern: ready\n{"v":1,"se\n'
        + log(BARE | {"resumed": True}, first=2),
    },
}

WORDS = {
    "clues": [b"://", b"git+ssh", b"psql\0", b"curl\0", b"--port", b"port=", b"PGPORT="],
    "git_config": [b"[core]", b"[include]", b"hooksPath=", b"fsmonitor=", b"path=", b"\\\n"],
    "policy": [
        *YAML_WORDS,
        *keys("allow deny include mode host cidr ports protocol addresses ech methods paths ask"),
        *keys("inspect upgrade limits upload credentials file username"),
        *keys("git repos push delete graphql mutations mcp tools json command aws services"),
        *b"closed tls http tcp udp http:// https:// tcp:// udp:// *. /** /0 64:ff9b:: ::1".split(),
        *b"dns dns:// .*. *- -* .* {host: }".split(),
    ],
    "plan": [
        *YAML_WORDS,
        *keys("private write resolvers sandbox credential approval audit"),
        *b"root public dns udp http:// https:// :65535 10m ms".split(),
    ],
    "control": [*YAML_WORDS, b"\\u0000", b"1e308", account(b"agent", b"rule"), item(6, b"p")],
    "log": [
        *(b'"%s":' % name for name in b"action mode sandbox policy prev_record exe".split()),
        *(b'"%s":true,' % name for name in b"credential irregular nameless resumed".split()),
        *b'"packet" "policy" "control" "udp" "http" "observe" "POST" "@"'.split(),
        *rb"\u001b \n \u009b".split(),
        *(b"9223372036854775807", b"\r\n", b"\xef\xbb\xbf", b"[2001:db8::1]:80", b"/../", b"%2A"),
    ],
}
