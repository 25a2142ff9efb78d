"""Requests whose bodies are read: a target, a newline, and the body."""

import gzip

COMMAND = b"0" * 40 + b" " + b"a" * 40 + b" refs/heads/a\0 report-status side-band-64k"
PUSH = b"%04x%s0000000bci.skip0000PACK%s" % (len(COMMAND) + 4, COMMAND, bytes(200))
DOCUMENT = b'mutation A($x: I = {a: [1]}) @d { b: a(t: """x""") { c } ...F } # x\n'
DOCUMENT += b'fragment F on M { ... on M { a(t: "\\n") } }'
CALL = b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"a","arguments":{}}}'
CHUNKS = b"2;chunk-signature=%064d\r\nab\r\n0;chunk-signature=%064d\r\n" % (0, 0)
CHUNKS += b"x-amz-checksum-crc32:AA==\r\nx-amz-trailer-signature:%064d\r\n\r\n" % 0
SCOPE = b"AWS4-HMAC-SHA256 Credential=x/20260101/r/s3/aws4_request"

SEEDS = {
    "git": {
        "push": b"/a.git/git-receive-pack\n" + PUSH,
        "gzip": b"/a/git-receive-pack\n" + gzip.compress(PUSH, mtime=0),
        "lfs": b'/a/info/lfs/objects/batch\n{"operation":"upload","ref":{"name":"refs/heads/a"}}',
    },
    "graphql": {
        "bare": b"/\n" + DOCUMENT,
        "batch": b'/\n[{"query":"mutation{a}","variables":{"x":1}},{"query":"{b}"}]',
        "get": b"/?query=mutation%7Ba%7D&extensions=%7B%7D\n",
    },
    "mcp": {
        "call": b"/\n" + CALL,
        "batch": b"/\n[%s,%s]" % (CALL, CALL.replace(b'"a"', b'"b"')),
        "list": b'/\ndata: {"id":1,"result":{"tools":[{"name":"a"},{}]}}',
    },
    "json": {
        "plain": b'/\n{"b":[{"c":1},{"C":1.0}],"d":["xy"],"e":"\\u017f"}',
        "long": b'/\n{"e":"%s\xc3\xa9\\"\\ud83d\\ude00a","f":1}' % (b"a" * 256),
    },
    "sigv4": {"chunks": SCOPE + b"\n/a%20b?b=1&a=%2F+\na  b\n" + CHUNKS},
}
WORDS = {
    "git": [b"0000", b"0001", b"0034shallow " + b"b" * 40, b"push-cert\0", b"PACK", b".."],
    "graphql": [b"query", b"subscription", b"fragment", b"... on ", b'"""', b"\\", b"\r"],
    "mcp": [b'"Method"', b'"tools/list"', b'"result"', b"\\u0000"],
    "json": [b'"a":', b'"_a":', b"null", b"[]", b"{}"],
    "sigv4": [b"\r\n", b";chunk-signature=", b"%", b"&="],
}
