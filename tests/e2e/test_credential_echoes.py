"""A credential does not come back in a response."""

import asyncio
import base64
import gzip
import html
import json
import random
import ssl
import urllib.parse
import zlib

import h2.config
import h2.connection
import h2.events
import websockets
from http2_client import Http2Client
from inspecting import (
    SCRIPTED,
    SCRIPTED_ADDRESS,
    ScriptedOrigin,
    curl,
    each_client,
    each_pairing,
    server_context,
)
from streams import read_until

from lab import PATIENCE_S
from lab.verdaccio import Verdaccio

VALUE = "s3cret/4f9a+7c1e=="
STARS = "*" * len(VALUE)
URL = f"https://{SCRIPTED}/"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


def brokering(box, host, **credential):
    token = box.dir / "token"
    token.write_text(VALUE)
    credentials = [{"host": host, "file": str(token), **(credential or {"prefix": "Bearer "})}]
    return box.daemon(
        policy=json.dumps({"version": 1, "allow": [host], "credentials": credentials})
    )


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def sized(body, *headers, status=b"200 OK"):
    lines = [b"HTTP/1.1 " + status, b"Content-Length: %d" % len(body), *headers]
    return b"\r\n".join(lines) + b"\r\n\r\n" + body


def answered(scripted, inside, version, pieces, *options):
    """What curl makes of a response that is sent in these TLS records."""
    asking = inside.spawn(curl, inside, version, URL, *options)
    with scripted.accept() as origin:
        assert b"Accept-Encoding: identity\r\n" in read_until(origin, b"\r\n\r\n")
        for piece in pieces:
            origin.sendall(piece)
        return asking.result()


@each_pairing
def test_a_page_that_shows_the_requests_headers_shows_stars(box, version, host):
    inside = brokering(box, host)
    shown = curl(inside, version, f"https://{host}/", "--compressed").json()["headers"]
    assert shown["authorization"] == f"Bearer {STARS}"


@each_pairing
def test_the_basic_form_is_blanked(box, version, host):
    inside = brokering(box, host, username="git")
    shown = curl(inside, version, f"https://{host}/").json()["headers"]
    assert shown["authorization"] == "Basic " + "*" * len(base64.b64encode(f"git:{VALUE}".encode()))


@each_client
def test_every_part_of_a_response_is_blanked_across_chunks_and_records(lab, box, version):
    scripted, inside = ScriptedOrigin(lab, box), brokering(box, SCRIPTED)
    forms = [VALUE, urllib.parse.quote_plus(VALUE), VALUE.replace("/", "\\/")]
    forms += [html.escape(VALUE).replace("+", "&#43;"), VALUE.replace("=", "\\u003d")]
    response = (
        f"HTTP/1.1 103 {VALUE}\r\nLink: <{VALUE}>\r\n\r\n"
        f"HTTP/1.1 200 {VALUE}\r\nX-Seen: {VALUE}\r\nTransfer-Encoding: chunked\r\n\r\n"
    ).encode()
    response += b"".join(chunk(bytes([byte])) for byte in " ".join([*forms, "s3c"]).encode())
    response += f"0\r\nX-Last: {VALUE}\r\n\r\n".encode()
    answer = answered(scripted, inside, version, [bytes([byte]) for byte in response], "-i")
    assert answer.exit == 0
    assert "4f9a" not in answer.body
    assert " ".join([*("*" * len(form) for form in forms), "s3c"]) in answer.body
    for line in f"link: <{STARS}>", f"x-seen: {STARS}", f"x-last: {STARS}":
        assert line in answer.body.lower()


def test_an_interim_response_that_comes_with_a_reset_has_no_value(lab, box):
    scripted, inside = ScriptedOrigin(lab, box), brokering(box, SCRIPTED)
    scripted.context.set_alpn_protocols(["h2"])
    asking = inside.spawn(curl, inside, "1.1", URL, "-i")
    origin = scripted.accept()
    server = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
    server.initiate_connection()
    while h2.events.StreamEnded not in map(type, server.receive_data(origin.recv(1 << 16))):
        pass
    server.send_headers(1, [(":status", "103"), ("link", VALUE)])
    server.reset_stream(1, 2)
    origin.sendall(server.data_to_send())
    shown = asking.result(PATIENCE_S).body
    assert "502" in shown and VALUE not in shown


def test_the_value_is_blanked_within_any_base64(lab, box):
    scripted, inside = ScriptedOrigin(lab, box), brokering(box, SCRIPTED)
    forms = [base64.b64encode(f"{user}:{VALUE}!".encode()) for user in ("ab", "abc", "abcd")]
    body = answered(scripted, inside, "1.1", [sized(b" ".join(forms))]).body
    assert [form.count("*") >= 23 for form in body.split()] == [True] * 3


def test_events_are_not_held_and_a_rotation_in_mid_stream_hides_both_values(lab, box):
    scripted, inside = ScriptedOrigin(lab, box), brokering(box, SCRIPTED)
    client = Http2Client(inside, SCRIPTED)
    stream = client.streams[client.request("GET", "/")]
    origin = scripted.accept()
    read_until(origin, b"\r\n\r\n")
    origin.sendall(CHUNKED)

    def passes(sent, expected):
        stream.body.clear()
        origin.sendall(chunk(sent.encode()))
        client.until(lambda: len(stream.body) >= len(expected))
        assert stream.body.decode() == expected

    passes("data: s3cret\n\n", "data: s3cret\n\n")
    passes("a word", "a word")
    passes(" and s3cret/", " and ")
    (box.dir / "draft").write_text("the-next-value")
    (box.dir / "draft").rename(box.dir / "token")
    inside.audit.wait(action="credential-changed")
    passes(VALUE[7:] + " the-next-value\n", f"{STARS} {'*' * 14}\n")
    assert answered(scripted, inside, "2", [sized(VALUE.encode())]).body == STARS


@each_client
def test_a_response_that_is_compressed_unasked_is_inflated_or_refused(lab, box, version):
    scripted, inside = ScriptedOrigin(lab, box), brokering(box, SCRIPTED)
    text = f"{'.' * 65530}{VALUE}" * 20

    def fetch(coding, body):
        response = sized(body, b"Content-Encoding: " + coding)
        return answered(scripted, inside, version, [response], "--compressed")

    packed = gzip.compress(text[:65535].encode()) + gzip.compress(text[65535:].encode())
    for answer in fetch(b"gzip", packed), fetch(b"deflate", zlib.compress(text.encode())):
        assert (answer.exit, answer.body) == (0, text.replace(VALUE, STARS))
    cut = fetch(b"gzip", packed[:-20])
    assert cut.exit != 0 or cut.status == 502
    for coding in b"br", b"gzip, gzip", b"gzip\r\nContent-Encoding: gzip":
        assert fetch(coding, gzip.compress(packed)).verdict == (502, "response-unreadable")


@each_client
def test_ranges_work_and_give_no_piece_of_the_value(lab, box, version):
    inside = brokering(box, "example.com")
    filler = random.Random(1).randbytes(500).hex()
    (lab.web.files / "log").write_text(f"{filler}{VALUE}{filler}")
    whole = f"{filler}{STARS}{filler}"

    def fetch(asked):
        answer = curl(inside, version, "https://example.com/files/log", "-i", "-r", asked)
        head, _, body = answer.body.partition("\n\n")
        assert answer.exit == 0
        return answer.status, head.lower().partition("content-range: bytes ")[2].split()[:1], body

    for asked, first, last in [
        ("0-0", 0, 0),
        ("998-1002", 998, 1002),
        ("1005-1007", 1005, 1007),
        ("1010-", 1010, 2017),
        ("2000-9999", 2000, 2017),
        ("-1003", 1015, 2017),
        ("-9999", 0, 2017),
    ]:
        assert fetch(asked) == (206, [f"{first}-{last}/2018"], whole[first : last + 1])
    assert fetch("2018-") == (416, ["*/2018"], "")
    assert fetch("1000-1003,1004-1007") == (200, [], whole)


def test_a_range_that_postern_did_not_widen_is_refused(lab, box):
    scripted, inside = ScriptedOrigin(lab, box), brokering(box, SCRIPTED)
    piece = sized(b"s3c", b"Content-Range: bytes 500-502/999", status=b"206 Partial Content")
    for options in [], ["-r", "500-502"], ["-XPOST", "-r", "500-502"]:
        answer = answered(scripted, inside, "1.1", [piece], *options)
        assert answer.verdict == (502, "response-unreadable")


def test_a_websocket_is_not_compressed_and_its_fragments_are_blanked(lab, box):
    lab.dns.set(SCRIPTED, SCRIPTED_ADDRESS)
    inside = brokering(box, SCRIPTED)
    serving = {"sock": box.internet.listen(SCRIPTED_ADDRESS, 443).dup()}
    serving["ssl"] = server_context(lab.web.certificate, lab.web.key)
    dialling = {"sock": inside.connect(SCRIPTED, 443), "server_hostname": SCRIPTED}
    dialling["ssl"] = ssl.create_default_context(cafile=inside.bundle)
    messages = ["ends as it begins: s3c", random.Random(1).randbytes(900_000), "x" * 300]

    async def echo(peer):
        await peer.send(list(peer.request_headers["Authorization"]))
        async for message in peer:
            await peer.send(message)

    async def talk():
        async with (
            websockets.serve(echo, **serving),
            websockets.connect(f"wss://{SCRIPTED}/", **dialling) as peer,
        ):
            first = await peer.recv()
            return [first] + [await peer.send(each) or await peer.recv() for each in messages]

    assert asyncio.run(asyncio.wait_for(talk(), PATIENCE_S)) == [f"Bearer {STARS}", *messages]


@each_pairing
def test_a_large_body_passes_unchanged(lab, box, version, host):
    inside = brokering(box, host)
    data = random.Random(2).randbytes(8 << 20)
    (lab.web.files / "random").write_bytes(data)
    for query in "", "?sized":
        answer = curl(inside, version, f"https://{host}/files/random{query}", "-o", "got")
        assert answer.exit == 0
        assert (inside.dir / "got").read_bytes() == data


@each_pairing
def test_a_cut_response_is_still_cut(box, version, host):
    inside = brokering(box, host)
    for path in "connection", "stream?sized":
        answer = curl(inside, version, f"https://{host}/cut/{path}")
        assert answer.exit != 0 or answer.status == 502, path


def test_git_clones(lab, box):
    inside = brokering(box, "git.example.com", username="git")
    inside.run(["git", "clone", lab.git.HTTPS, "clone"], check=True)
    inside.audit.wait(event="request", method="POST", credential=True)


def test_npm_publishes_and_installs(lab, box):
    host = Verdaccio(lab, box).HOST
    inside = brokering(box, host, header="X-Api-Key")
    (box.dir / "npmrc").write_text(
        f"registry=https://{host}/\n//{host}/:_authToken=any\nupdate-notifier=false\n"
    )
    env = {"NPM_CONFIG_USERCONFIG": str(box.dir / "npmrc"), "NPM_CONFIG_GLOBALCONFIG": "/dev/null"}
    script = """set -e; mkdir widget user; cd widget
        echo '{"name": "@acme/widget", "version": "1.0.0"}' > package.json; npm publish
        cd ../user; echo {} > package.json; npm install @acme/widget"""
    inside.run(script, env=env, check=True)
    assert (inside.dir / "user/node_modules/@acme/widget/package.json").exists()
