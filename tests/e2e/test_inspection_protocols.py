"""What rides on HTTP: WebSocket, gRPC and a browser."""

import asyncio
import json
import os
import re
import shutil
import ssl
import subprocess
from pathlib import Path

import pytest
import websockets
from inspecting import (
    H1,
    H2,
    READ_ONLY,
    SCRIPTED,
    SCRIPTED_ADDRESS,
    ScriptedOrigin,
    arrivals,
    inspected,
    server_context,
    with_credential,
)
from streams import read, read_until

from lab import PATIENCE_S


def echo_over_websocket(lab, box, inside, messages, paths):
    """Returns the echoes, and appends to `paths` what the origin was asked for."""
    lab.dns.set(SCRIPTED, SCRIPTED_ADDRESS)
    serving = {"sock": box.internet.listen(SCRIPTED_ADDRESS, 443).dup()}
    serving["ssl"] = server_context(lab.web.certificate, lab.web.key)
    dialling = {"sock": inside.connect(SCRIPTED, 443), "server_hostname": SCRIPTED}
    dialling["ssl"] = ssl.create_default_context(cafile=inside.bundle)

    async def note(path, headers):
        paths.append(path)

    async def echo(peer):
        async for message in peer:
            await peer.send(message)

    async def talk():
        async with (
            websockets.serve(echo, process_request=note, **serving),
            websockets.connect(f"wss://{SCRIPTED}/chat", **dialling) as peer,
        ):
            return [await peer.send(message) or await peer.recv() for message in messages]

    return asyncio.run(asyncio.wait_for(talk(), PATIENCE_S))


@pytest.mark.parametrize("rule", [{"inspect": True}, {**READ_ONLY, "upgrade": True}], ids=str)
def test_a_websocket_carries_messages_both_ways(lab, box, guard, rule):
    inside = inspected(guard, SCRIPTED, **rule)
    messages, paths = ["hello", os.urandom(900_000), "bye"], []
    assert echo_over_websocket(lab, box, inside, messages, paths) == messages
    assert paths == ["/chat"]


def test_a_read_only_host_gets_no_websocket(lab, box):
    inside, paths = inspected(box.daemon, SCRIPTED, **READ_ONLY), []
    with pytest.raises(websockets.InvalidStatusCode, match="403"):
        echo_over_websocket(lab, box, inside, ["loot"], paths)
    assert paths == []


UPGRADE = b"Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n"


def test_a_101_may_arrive_in_pieces(lab, box):
    origin = ScriptedOrigin(lab, box)
    client = inspected(box.daemon, SCRIPTED, **READ_ONLY, upgrade=True).tls(SCRIPTED)
    client.sendall(b"GET / HTTP/1.1\r\nHost: app.example.com\r\n" + UPGRADE)
    connection = origin.accept()
    read_until(connection, UPGRADE)
    for byte in b"HTTP/1.1 101 Switching Protocols\r\n" + UPGRADE[:-1]:
        connection.sendall(bytes([byte]))  # A TLS record each.
    connection.sendall(b"\ndown")
    assert read_until(client, b"\r\n\r\n").startswith(b"HTTP/1.1 101 ")
    assert read(client, 4) == b"down"
    client.sendall(b"up")
    assert read(connection, 2) == b"up"


def test_a_declined_upgrade_opens_no_tunnel(lab, box):
    client = inspected(box.daemon, "example.com", **READ_ONLY, upgrade=True).tls("example.com")
    head = b" HTTP/1.1\r\nHost: example.com\r\n"
    client.sendall(b"GET /chat" + head + UPGRADE + b"DELETE /write" + head + b"\r\n")
    assert b"HTTP/1.1 200 " in read_until(client, b"Postern-Reason: method-not-allowed")
    # nginx speaks HTTP/2 too, in which an upgrade cannot be asked for.
    assert [(r["uri"], r["protocol"]) for r in lab.web.log.wait_many(1)] == [("/chat", "HTTP/1.1")]


@pytest.mark.parametrize(
    ("port", "start"),
    [(443, inspected), (80, inspected), (443, with_credential)],
    ids=["tls", "cleartext", "credential"],
)
def test_grpc_calls_streams_and_statuses_pass(lab, box, guard, port, start):
    lab.dns.set(SCRIPTED, SCRIPTED_ADDRESS)
    program = ["/usr/bin/python3", shutil.copy(Path(__file__).with_name("grpc_peer.py"), box.dir)]
    serving = [*program, "serve", SCRIPTED_ADDRESS, lab.web.key, lab.web.certificate]
    server = box.internet.popen(serving, stdout=subprocess.PIPE)
    assert server.stdout.readline() == "ready\n"
    inside = start(guard, SCRIPTED, methods=["POST"], paths=["/lab.Shouter/*"])

    assert json.loads(inside.run([*program, "call", SCRIPTED, port], check=True).stdout) == {
        "denied": "PERMISSION_DENIED",
        "unary": ["HELLO", {"size": "5"}],
        "large": 3_000_000,
        "failed": ["INVALID_ARGUMENT", "nothing to shout"],
        "stream": ["ONE", "TWO", "THREE", "RESOURCE_EXHAUSTED", "hoarse"],
    }
    server.kill()
    assert set(server.stdout.read().split()) == {"/lab.Shouter/Unary", "/lab.Shouter/Stream"}


FETCHES = """
const ask = (path, options) => fetch(origin + path, options).then(
    (answer) => [answer.status, answer.headers.get("postern-reason")]);
const outcome = Promise.all([ask("/write", {method: "POST", body: "loot"}), ask("/read")]);
"""
OUTCOME = [[403, "method-not-allowed"], [200, None]]


def test_node_reads_and_cannot_write(app, guard):
    inside = inspected(guard, H1, **READ_ONLY)
    script = f'origin = "https://{H1}"; {FETCHES} outcome.then(JSON.stringify).then(console.log)'
    assert json.loads(inside.run(["node", "-e", script], check=True).stdout) == OUTCOME
    assert arrivals(app.log) == [("GET", "/read")]


CHROMIUM = [
    "chromium", "--headless", "--disable-gpu", "--disable-quic", "--no-first-run",
    "--disable-background-networking", "--disable-component-update", "--disable-sync",
    "--user-data-dir=profile", "--virtual-time-budget=10000", "--dump-dom",
]  # fmt: skip


def test_chromium_reads_and_cannot_write(lab, app, box):
    inside = with_credential(box.daemon, H2, **READ_ONLY)
    show = "outcome.then((o) => document.body.textContent = JSON.stringify(o))"
    (lab.web.files / "page.html").write_text(f"<body><script>{FETCHES}{show}</script>")
    trust = f"""set -e; store=$HOME/.pki/nssdb; mkdir -p $store
        certutil -d sql:$store -N --empty-password
        certutil -d sql:$store -A -t C,, -n postern -i {inside.ca}"""
    inside.run(trust, check=True)
    page = inside.run([*CHROMIUM, f"https://{H2}/page/page.html"], check=True).stdout
    assert json.loads(re.search("<body>(.*)</body>", page, re.DOTALL)[1]) == OUTCOME
    assert {method for method, _ in arrivals(app.log)} == {"GET"}
