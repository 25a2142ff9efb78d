"""`run --publish`: the command's servers, reached from the host's loopback."""

import contextlib
import errno
import os
import socket
import struct
import subprocess
from pathlib import Path

import pytest
from streams import read, read_rest

from lab import wait_for
from lab.postern import descendants, name_of
from lab.topology import USER

PYTHON = "/usr/bin/python3"
LOOPBACKS = ["127.0.0.1", "::1"]
CONNECTIONS_MAX = 512


def echo(connection):
    while data := connection.recv(1 << 16):
        connection.sendall(data)


def sockets_of(pid):
    """The inodes of the sockets that a process holds."""
    targets = []
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            targets.append(os.readlink(link))
    return {target[8:-1] for target in targets if target.startswith("socket:")}


def tcp_sockets_in(namespace):
    tables = [Path("/proc/thread-self/net", name) for name in ("tcp", "tcp6")]
    rows = [row for table in tables for row in namespace.call(table.read_text).splitlines()[1:]]
    return {row.split()[9] for row in rows}


@pytest.mark.parametrize("user", [USER, "root"])
def test_curl_reaches_the_commands_web_server(box, user):
    (box.dir / "page").write_text("from inside")
    command = ["postern", "run", "--publish", "8000", "--", PYTHON, "-u", "-m", "http.server"]
    server = box.popen(command, user=user, stdout=subprocess.PIPE)
    assert server.stdout.readline().startswith("Serving")
    assert box.run("curl http://localhost:8000/page").stdout == "from inside"


@pytest.mark.parametrize("server", LOOPBACKS)
def test_either_address_reaches_a_server_on_either(box, server):
    inside = box.sandbox("--publish", "3000", "--publish", "8080:3001")
    inside.serve(server, 3000, lambda connection: connection.sendall(b"first"))
    inside.serve(server, 3001, lambda connection: connection.sendall(b"second"))
    for client in LOOPBACKS:
        assert read_rest(box.connect(client, 3000)) == b"first"
        assert read_rest(box.connect(client, 8080)) == b"second"
    with pytest.raises(ConnectionRefusedError):
        box.connect("127.0.0.1", 3001)


def test_only_the_hosts_loopback_is_served(box):
    inside = box.sandbox("--publish", "3000")
    inside.serve("0.0.0.0", 3000, lambda connection: connection.sendall(b"inside"))
    assert read_rest(box.connect("127.0.0.1", 3000)) == b"inside"
    for address in box.address4, box.address6:
        with pytest.raises(ConnectionRefusedError):
            box.internet.connect(address, 3000)


def test_a_host_without_ipv6_publishes_on_ipv4(new_box):
    box = new_box(ipv6=False)
    box.sandbox("--publish", "3000").serve("127.0.0.1", 3000, lambda c: c.sendall(b"inside"))
    assert read_rest(box.connect("127.0.0.1", 3000)) == b"inside"


@pytest.mark.parametrize(
    "value", ["", "0", "65536", "http", "80:", ":80", "1:2:3", "0.0.0.0:80", "-1", "80/udp"]
)
def test_a_bad_value_is_refused(box, value):
    done = box.postern_run(f"--publish={value}", command="echo started")
    assert (done.returncode, done.stdout) == (125, "")
    assert "--publish" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--publish 4000", "127.0.0.1:4000: Address already in use"),
        ("--publish 6000:3000", "[::1]:6000: Address already in use"),
        ("--publish 3000 --publish 3000:3001", "127.0.0.1:3000: Address already in use"),
        ("--publish 80:3000", "127.0.0.1:80: Permission denied"),
        ("--publish 5300:53", "answers DNS"),
        ("--publish 3000 --allow 127.0.0.1:3000", "a rule forwards it"),
    ],
)
def test_a_port_that_cannot_be_had_stops_the_start(box, arguments, cause):
    box.listen("0.0.0.0", 4000)
    box.listen("::1", 6000)
    done = box.postern_run(*arguments.split(), command="echo started")
    assert (done.returncode, done.stdout) == (125, "")
    assert cause in done.stderr


def test_a_client_is_reset_until_the_server_listens(box):
    inside = box.sandbox("--publish", "3000")
    with pytest.raises(ConnectionResetError):
        box.connect("127.0.0.1", 3000).recv(1)
    inside.serve("127.0.0.1", 3000, lambda connection: connection.sendall(b"up"))
    assert read_rest(box.connect("127.0.0.1", 3000)) == b"up"


@pytest.mark.parametrize("first", [0, 1], ids=["client", "server"])
def test_bulk_flows_on_after_a_half_close_and_a_reset_is_passed_on(box, first):
    inside = box.sandbox("--publish", "3000")
    listener = inside.listen("127.0.0.1", 3000)

    def pair():
        ends = box.connect("127.0.0.1", 3000), inside.accept(listener)
        return ends[first], ends[1 - first]

    def send(connection, data):
        connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)

    one, other = pair()
    for sender, receiver in (one, other), (other, one):
        data = os.urandom(32 << 20)
        box.spawn(send, sender, data)
        assert read(receiver, len(data) + 1) == data

    one, other = pair()
    one.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    one.close()
    with pytest.raises(ConnectionResetError):
        other.recv(1)


LAST_WORDS = """import socket
listener = socket.create_server(("127.0.0.1", 3000))
print("up", flush=True)
listener.accept()[0].sendall(bytes(20 << 20))"""


def test_a_last_answer_is_delivered_and_the_port_is_freed(box):
    command = ["postern", "run", "--publish", "3000", "--", PYTHON, "-c", LAST_WORDS]
    for _ in range(2):
        process = box.popen(command, user=USER, stdout=subprocess.PIPE)
        assert process.stdout.readline() == "up\n"
        assert len(read_rest(box.connect("127.0.0.1", 3000))) == 20 << 20
        assert process.wait() == 0


def test_the_port_is_freed_when_postern_is_killed(box):
    command = ["postern", "run", "--publish", "3000", "--", "sh", "-c", "echo up; sleep 99"]
    process = box.popen(command, user=USER, stdout=subprocess.PIPE)
    assert process.stdout.readline() == "up\n"
    process.kill()

    def refused():
        return box.socket(socket.AF_INET).connect_ex(("127.0.0.1", 3000)) == errno.ECONNREFUSED

    wait_for(refused, "the port to be freed")


def test_clients_past_the_bound_wait_their_turn(box):
    inside = box.sandbox("--publish", "3000")
    listener = inside.listen("127.0.0.1", 3000)
    with contextlib.ExitStack() as stack:
        servers = []
        for _ in range(CONNECTIONS_MAX):
            stack.enter_context(box.connect("127.0.0.1", 3000))
            servers.append(inside.accept(listener))
        late = box.connect("127.0.0.1", 3000)
        late.sendall(b"late")
        listener.settimeout(0.3)
        with pytest.raises(TimeoutError):
            listener.accept()
        servers[0].close()
    listener.settimeout(late.gettimeout())
    assert read(inside.accept(listener), 4) == b"late"


def test_only_a_confined_process_outside_the_sandbox_holds_the_hosts_sockets(box):
    inside = box.sandbox("--publish", "3000")
    inside.serve("127.0.0.1", 3000, echo)
    client = box.connect("127.0.0.1", 3000)
    client.sendall(b"ping")
    assert read(client, 4) == b"ping"
    of_the_host = tcp_sockets_in(box)
    family = [inside.process.pid, *descendants(inside.process.pid)]
    (holder,) = [pid for pid in family if sockets_of(pid) & of_the_host]
    assert name_of(holder) == "postern-publish"
    assert os.path.samefile(f"/proc/{holder}/ns/pid", "/proc/self/ns/pid")
    status = Path(f"/proc/{holder}/status").read_text()
    assert "CapPrm:\t0000000000000000" in status and "Seccomp:\t2" in status
