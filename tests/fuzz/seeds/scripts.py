"""Scripts for the targets relay, resolver and tls, each of which describes its steps."""

ANSWER = b"\x81\x80\x01\xc0\x0c"
ADDRESS = ANSWER + b"\0\1\0\1\0\0\0\x3c\0\4\xc0\0\2\1"
ADDRESS6 = ANSWER + b"\0\x1c\0\1\0\0\0\x3c\0\x10\x20\1\x0d\xb8" + bytes(12)
ALIAS = ANSWER + b"\0\5\0\1\0\0\0\x3c\0\x0d\3cdn\7example\0"
TRUNCATED, FAILURE = b"\x83\x80\0", b"\x81\x82\0"
HANDSHAKE = b"~D~d~D~d"

SEEDS = {
    "relay": {
        "talk": b"\0~shello~Shello~e~Smore~E",
        "bulk": b"\0~W\x40~k\xc8~K\x64~w\x10~K\x40~W~e",
        "reset": b"\0~w\x08~K\x30~b~Slast~X~w~t\x05",
        "budget": b"\1~k\x20~Sok~W\x09~k\x20~W",
    },
    "resolver": {
        "cached": b"q\0~q\0~r" + ADDRESS + b"~q\0~q\1~t\x10~o\1~r" + ADDRESS,
        "alias": b"q\x08~r" + ALIAS + b"~r" + ADDRESS + b"~q\x18~q\x10",
        "tcp": b"q\0~r" + TRUNCATED + b"~r" + TRUNCATED + b"~r" + ADDRESS,
        "nat64": b"q\2~r" + ADDRESS6 + b"~r" + ADDRESS6,
        "trouble": b"q\4~r" + FAILURE + b"~x~q\0~c\1~l~q\1~u~q\x09~t\x30",
    },
    "tls": {
        "talk": HANDSHAKE + b"~shello~D\2~D~Shello~d~e~D~E~d",
        "resumed": HANDSHAKE + b"~n\x08" + HANDSHAKE + b"~sagain~D~n\x0c" + HANDSHAKE,
        "other name": HANDSHAKE + b"~n\x0a" + HANDSHAKE + b"~ssecret~D",
        "disturbed": HANDSHAKE + b"~sone~stwo~e~K\x19~D~Sthree~f\x09~d",
        "alert": b"~D~i\x15\3\3\0\2\1\0~d",
    },
}
WORDS = {
    "relay": [b"~" + bytes([letter]) for letter in b"sSeExXwWkKbt"],
    "resolver": [ADDRESS, ALIAS, *(b"~" + bytes([letter]) for letter in b"qcotrlusxew")],
    "tls": [HANDSHAKE, *(b"~" + bytes([letter]) for letter in b"ndDsSeEfFiIkK")],
}
