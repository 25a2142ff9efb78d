"""Bodies of requests."""

COMMAND = b"0" * 40 + b" " + b"a" * 40 + b" refs/heads/main\0 report-status side-band-64k"
SEEDS = {"git_push": {"push": b"%04x%s0000PACK" % (len(COMMAND) + 4, COMMAND), "empty": b"0000"}}
WORDS = {"git_push": [b"0000", b"0001", b"0034shallow " + b"b" * 40, b"push-cert\0"]}
