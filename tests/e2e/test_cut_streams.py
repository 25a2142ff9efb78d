"""A stream that was cut never looks whole, and one that ended well loses nothing."""

import contextlib
import json
import os
import select
import signal
import socket
import ssl
import struct
import subprocess
import time

import h2.config
import h2.connection
import h2.events
import pytest
from controlling import ask, policy
from http2_client import Http2Client
from inspecting import H1, SCRIPTED, SCRIPTED_ADDRESS, ScriptedOrigin, curl, inspected
from preloading import preload
from streams import hello, read, read_until, server_hello

from lab import wait_for
from lab.postern import Files, descendants, name_of
from lab.topology import USER

PYTHON = "/usr/bin/python3"
URL = f"https://{SCRIPTED}/"
RAW = f"tcp://{SCRIPTED}:5432"
UNFRAMED = b"HTTP/1.1 200 OK\r\n\r\n"
UPGRADE = b"Connection: Upgrade\r\nUpgrade: stream\r\n\r\n"
BULK = 3 << 20


def drain(connection):
    """How many bytes come, and whether the stream then ends in good order."""
    size = 0
    try:
        while piece := connection.recv(1 << 20):
            size += len(piece)
    except (ConnectionResetError, ssl.SSLError):
        return size, False
    return size, True


def end(connection, how):
    if how == "reset":
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    elif how == "close-notify":
        connection.setblocking(False)
        with contextlib.suppress(OSError):
            connection.unwrap()
    connection.close()


def accept_strictly(scripted):
    scripted.context.options &= ~ssl.OP_IGNORE_UNEXPECTED_EOF
    connection = scripted.accept()
    connection.suppress_ragged_eofs = False
    return connection


def open_streams(lab, box, inside):
    """Both ends of raw TCP, untouched TLS and plain HTTP, none of which marks its own end."""
    lab.dns.set(SCRIPTED, SCRIPTED_ADDRESS)
    request = f"GET / HTTP/1.0\r\nHost: {SCRIPTED}\r\n\r\n".encode()
    ends = []
    for port, up, down in [
        (5432, b"up", b"down"),
        (443, hello(SCRIPTED), server_hello()),
        (80, request, UNFRAMED + b"part"),
    ]:
        listener = box.internet.listen(SCRIPTED_ADDRESS, port)
        client = inside.connect(SCRIPTED, port)
        client.sendall(up)
        origin = box.internet.accept(listener)
        read_until(origin, up[-4:] if port == 80 else up)
        origin.sendall(down)
        read_until(client, down[-4:] if port == 80 else down)
        ends += [client, origin]
    return ends


@pytest.mark.parametrize("death", ["worker", "SIGKILL", "SIGTERM", "kill", "reload"])
def test_both_ends_see_a_reset_however_the_daemon_ends_a_stream(lab, box, death):
    daemon = box.daemon(policy=policy(RAW, SCRIPTED))
    ends = open_streams(lab, box, daemon)
    if death == "worker":
        daemon.kill_worker()
    elif death.startswith("SIG"):
        daemon.stop(getattr(signal, death))
    else:
        daemon.policy.write_text(policy())
        ask(box, daemon, death)
    if death == "SIGKILL":  # The guard may let nothing out, not even a reset.
        ends = ends[::2] + select.select(ends[1::2], [], [], 0.2)[0]
    assert [drain(each) for each in ends] == [(0, False)] * len(ends)


def test_both_ends_see_a_reset_when_the_budget_is_spent(lab, box):
    daemon = box.daemon(policy=policy(RAW, SCRIPTED, limits={"upload": "10KB"}))
    client, origin, *_ = open_streams(lab, box, daemon)
    client.sendall(bytes(20000))
    assert not drain(origin)[1]
    assert drain(client) == (0, False)


@pytest.mark.parametrize("victim", ["postern-worker", "postern-publish"])
def test_a_port_between_the_host_and_a_run_is_reset_when_its_relay_dies(box, victim):
    inside = box.sandbox("--allow", "127.0.0.1:5432", "--publish", "3000")
    near, far, port = (inside, box, 5432) if victim == "postern-worker" else (box, inside, 3000)
    listener = far.listen("127.0.0.1", port)
    client = near.connect("127.0.0.1", port)
    server = far.accept(listener)
    server.sendall(b"part")
    assert read(client, 4) == b"part"
    [pid] = [pid for pid in descendants(inside.process.pid) if name_of(pid).startswith(victim)]
    os.kill(pid, signal.SIGKILL)
    assert drain(client) == drain(server) == (0, False)


UPLOADER = f"""
import socket, sys, time
connection = socket.create_connection(("{SCRIPTED}", int(sys.argv[1])))
size = int(sys.argv[2])
if sys.argv[1] == "80":
    connection.sendall(b"PUT / HTTP/1.1\\r\\nHost: {SCRIPTED}\\r\\n")
    connection.sendall(b"Content-Length: %d\\r\\n\\r\\n" % size)
connection.sendall(bytes(size))
time.sleep(int(sys.argv[3]))
"""


def start_run(lab, box, port, script, **options):
    lab.dns.set(SCRIPTED, SCRIPTED_ADDRESS)
    listener = box.internet.listen(SCRIPTED_ADDRESS, port)
    (box.dir / "upload.py").write_text(UPLOADER)
    arguments = Files(("--allow", RAW, "--allow", SCRIPTED), None, USER).arguments
    command = ["postern", "run", *arguments, "--", "sh", "-c", script]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return box.popen(command, user=USER, **pipes, **options), listener


@pytest.mark.parametrize("port", [5432, 80])
@pytest.mark.parametrize("size", [5, BULK])
def test_what_a_command_sent_as_it_ended_is_delivered(lab, box, port, size):
    run, listener = start_run(lab, box, port, f"exec {PYTHON} upload.py {port} {size} 0")
    origin = box.internet.accept(listener)
    time.sleep(0.3)  # The command leaves most of a large upload in the kernel, and exits.
    if port == 80:
        read_until(origin, b"\r\n\r\n")
    assert drain(origin) == (size, True)
    assert run.wait() == 0


def test_bytes_that_are_held_for_a_name_do_not_vanish_at_a_half_close(box):
    listener = box.internet.listen(SCRIPTED_ADDRESS, 7000)
    daemon = box.daemon(policy=policy(f"{SCRIPTED_ADDRESS}:7000", deny=["evil.example.net"]))
    client, origin = daemon.connect(SCRIPTED_ADDRESS, 7000), box.internet.accept(listener)
    client.sendall(b"GET")
    client.shutdown(socket.SHUT_WR)
    assert drain(origin) == (0, False)


def test_a_client_that_was_never_asked_for_its_body_is_told_to_reconnect(lab, box):
    scripted = ScriptedOrigin(lab, box)
    client = inspected(box.daemon, SCRIPTED).tls(SCRIPTED)
    head = f"PUT / HTTP/1.1\r\nHost: {SCRIPTED}\r\nContent-Length: 9999\r\nExpect: 100-continue"
    client.sendall(f"{head}\r\n\r\n".encode())
    origin = scripted.accept()
    read_until(origin, b"\r\n\r\n")
    origin.sendall(b"HTTP/1.1 301 Moved\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")
    assert b"Connection: close" in read_until(client, b"\r\n\r\n")


def test_a_suspend_does_not_cut_what_a_command_left_to_deliver(lab, box):
    env, shifts = preload(box, "shifted_clock")
    script = f"exec env -u LD_PRELOAD {PYTHON} upload.py 5432 {BULK} 0"
    run, listener = start_run(lab, box, 5432, script, env=env, stderr=subprocess.PIPE)
    origin = box.internet.accept(listener)
    assert any("waiting for origins" in line for line in run.stderr)
    shifts.cast("q")[1] += 3600
    time.sleep(0.3)
    assert drain(origin) == (BULK, True)
    assert run.wait() == 0


@pytest.mark.parametrize("how", ["exit", "SIGKILL"])
def test_an_upload_that_the_end_of_a_run_cuts_short_is_reset(lab, box, how):
    run, listener = start_run(lab, box, 5432, f"{PYTHON} upload.py 5432 5 99 & read line")
    origin = box.internet.accept(listener)
    assert len(read(origin, 5)) == 5
    if how == "exit":
        run.stdin.close()
    else:
        run.kill()
    assert drain(origin) == (0, False)


CLIENTS = {
    "wget": "wget -q --tries 1 --ca-certificate $SSL_CERT_FILE -O - " + URL,
    "curl": "curl -s --http1.1 " + URL,
    "python": f"{PYTHON} -c 'import urllib.request as u; print(u.urlopen(\"{URL}\").read())'",
}


@pytest.mark.parametrize("how", ["close-notify", "close", "reset"])
def test_a_body_without_framing_ends_as_it_would_without_postern(lab, box, how):
    scripted = ScriptedOrigin(lab, box)

    def fetch(where, command, **options):
        asking = where.spawn(lambda: where.run(command, **options))
        connection = scripted.accept()
        read_until(connection, b"\r\n\r\n")
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.sendall(UNFRAMED + b"hello")
        end(connection, how)
        done = asking.result()
        return done.returncode, done.returncode == 0 and done.stdout

    roots = {"env": {"SSL_CERT_FILE": str(lab.web.ca)}}
    direct = {name: fetch(box, command, **roots) for name, command in CLIENTS.items()}
    inside = inspected(box.daemon, SCRIPTED)
    assert {name: fetch(inside, command) for name, command in CLIENTS.items()} == direct
    assert direct["wget"] == ((0, "hello") if how == "close-notify" else (4, False))
    # HTTP/2 has no way to say "perhaps whole".
    assert (fetch(inside, "curl -s --http2 " + URL) == (0, "hello")) == (how == "close-notify")


@pytest.mark.parametrize("version", ["1.1", "2"])
def test_a_body_with_framing_needs_no_close_notify(lab, box, version):
    scripted = ScriptedOrigin(lab, box)
    inside = inspected(box.daemon, SCRIPTED)
    asking = inside.spawn(curl, inside, version, URL)
    connection = scripted.accept()
    read_until(connection, b"\r\n\r\n")
    connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello")
    end(connection, "close")
    assert (asking.result().exit, asking.result().body) == (0, "hello")


@pytest.mark.parametrize("how", ["close-notify", "close", "reset"])
@pytest.mark.parametrize("step", [1, -1], ids=["client", "origin"])
def test_an_upgraded_stream_ends_as_its_sender_ended_it(lab, box, step, how):
    scripted = ScriptedOrigin(lab, box)
    client = inspected(box.daemon, SCRIPTED).tls(SCRIPTED)
    client.sendall(f"GET / HTTP/1.1\r\nHost: {SCRIPTED}\r\n".encode() + UPGRADE)
    origin = accept_strictly(scripted)
    read_until(origin, UPGRADE)
    origin.sendall(b"HTTP/1.1 101 Switching Protocols\r\n" + UPGRADE)
    read_until(client, UPGRADE)
    sender, receiver = (client, origin)[::step]
    sender.sendall(b"part")
    assert read(receiver, 4) == b"part"
    end(sender, how)
    assert drain(receiver) == (0, how == "close-notify")


def test_an_upload_that_is_reset_after_its_whole_length_is_not_whole(lab, box):
    scripted = ScriptedOrigin(lab, box)
    client = Http2Client(inspected(box.daemon, SCRIPTED), SCRIPTED)
    number = client.request("PUT", "/", ("content-length", "50000"), end=False)
    client.send(number, bytes(50000))
    origin = accept_strictly(scripted)
    read_until(origin, b"\r\n\r\n")
    assert len(read(origin, 49999)) == 49999
    client.cancel(number)
    assert drain(origin) == (0, False)


def test_a_large_request_with_a_length_keeps_its_trailers_or_fails(app, box):
    client = Http2Client(inspected(box.daemon, H1), H1)

    def post(*headers):
        number = client.request("POST", "/", ("content-length", "200000"), *headers, end=False)
        client.send(number, bytes(200000))
        client.send_trailers(number, ("x-sum", "5"))
        return client.response(number)

    assert json.loads(post(("trailer", "x-sum")).body)["trailers"] == {"x-sum": "5"}
    refused = post()
    assert refused.verdict == (502, "connect-failed")
    assert b"announce them in a Trailer header" in refused.body


@pytest.mark.parametrize("ending", ["announced", "asked-for", "reset"])
def test_what_follows_the_whole_length_of_an_http2_response_reaches_http1(lab, box, ending):
    scripted = ScriptedOrigin(lab, box)
    scripted.context.set_alpn_protocols(["h2"])
    client = inspected(box.daemon, SCRIPTED).tls(SCRIPTED)
    asks = "TE: trailers\r\n" * (ending == "asked-for")
    client.sendall(f"GET / HTTP/1.1\r\nHost: {SCRIPTED}\r\n{asks}\r\n".encode())
    origin = scripted.accept()
    server = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
    server.initiate_connection()
    wait_for(
        lambda: h2.events.StreamEnded in map(type, server.receive_data(origin.recv(1 << 16))),
        "the request",
    )
    announces = [("trailer", "x-sum")] * (ending == "announced")
    server.send_headers(1, [(":status", "200"), ("content-length", "5"), *announces])
    server.send_data(1, b"hello")
    origin.sendall(server.data_to_send())
    read_until(client, b"hell")
    if ending == "reset":
        server.reset_stream(1, 2)
    else:
        server.send_headers(1, [("x-sum", "5")], end_stream=True)
    origin.sendall(server.data_to_send())
    if ending == "reset":
        assert drain(client) == (0, False)
    else:
        assert read_until(client, b"\r\n\r\n") == b"o\r\n0\r\nx-sum: 5\r\n\r\n"


FILLS_AND_EXITS = """
import select, socket
listener = socket.create_server(("127.0.0.1", 3000))
print(flush=True)
connection, size = listener.accept()[0], 0
while select.select([], [connection], [], 0.2)[1]:
    size += connection.send(bytes(1 << 16), socket.MSG_DONTWAIT)
print(size, flush=True)
"""


def test_a_slow_client_of_a_published_port_gets_all_of_a_last_answer(box):
    command = ["postern", "run", "--publish", "3000", "--", PYTHON, "-c", FILLS_AND_EXITS]
    run = box.popen(command, user=USER, stdout=subprocess.PIPE)
    run.stdout.readline()
    client = box.connect("127.0.0.1", 3000)
    size = int(run.stdout.readline())
    time.sleep(2.5)
    assert drain(client) == (size, True)
    assert run.wait() == 0
