"""A framing, a size of piece, and a stream."""

SEEDS = {
    "plain": b"\0\2x ab/+c%d ab%2f\\u002bc&#37;d ab/",
    "websocket": b"\1\0\1\3ab/\x89\0\x80\4+c%d",
    "grpc": b"\2\1\0\0\0\0\7ab/+c%d",
}
WORDS = [b"ab/+c%d", b"ab", b"%2F", b"%25", b"\\u00", b"\\/", b"&#x", b"\x81\x7e", b"\x82\x7f"]
