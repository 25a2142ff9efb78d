"""The relay."""

import contextlib
import fcntl
import hashlib
import random
import select
import socket
import struct
import termios

import pytest
from streams import hello, read, read_rest, server_hello

from lab import SPARE4, wait_for

NAME, ORIGIN, PORT = "stream.example.com", SPARE4[0], 5432
BLOCK = random.Random(1).randbytes(1_000_003)
both_ways = pytest.mark.parametrize("step", [1, -1], ids=["up", "down"])


@pytest.fixture
def inside(lab, guard):
    lab.dns.set(NAME, ORIGIN)
    return guard("--allow", f"tcp://{NAME}:{PORT}", "--allow", NAME)


@pytest.fixture(params=["tcp", "tls"])
def ends(request, box, inside):
    """The client's and the origin's socket, with the relay running between them."""
    port = PORT if request.param == "tcp" else 443
    listener = box.internet.listen(ORIGIN, port)
    client = inside.connect(NAME, port)
    up, down = (b"up", b"down") if port == PORT else (hello(NAME), server_hello())
    client.sendall(up)
    origin = box.internet.accept(listener)
    assert read(origin, len(up)) == up
    origin.sendall(down)
    assert read(client, len(down)) == down
    return client, origin


def send_blocks(connection, count):
    for _ in range(count):
        connection.sendall(BLOCK)
    connection.shutdown(socket.SHUT_WR)


def digest(connection):
    return hashlib.file_digest(connection.makefile("rb"), "sha256").digest()


def fill(connection):
    """Sends until nothing more is taken, and returns what was."""
    sent = bytearray()
    while select.select([], [connection], [], 0.2)[1]:
        sent += BLOCK[: connection.send(BLOCK)]
        assert len(sent) < 128 << 20, "postern buffers without bound"
    return sent


def pipes(inside):
    return sum(target.startswith("pipe:") for target in inside.descriptors())


def test_a_server_may_speak_first(box, inside):
    box.internet.serve(ORIGIN, PORT, lambda peer: peer.sendall(b"220 ready\r\n"))
    assert read_rest(inside.connect(NAME, PORT)) == b"220 ready\r\n"
    assert inside.audit.records(event="connect", verdict="allow", host=NAME, protocol="tcp")


def test_postgres_negotiates_before_tls(box, inside):
    ssl_request = struct.pack("!II", 8, 80877103)
    listener = box.internet.listen(ORIGIN, PORT)
    client = inside.connect(NAME, PORT)
    client.sendall(ssl_request)
    origin = box.internet.accept(listener)
    assert read(origin, 8) == ssl_request
    origin.sendall(b"S")
    assert read(client, 1) == b"S"
    client.sendall(hello(NAME))
    assert read(origin, len(hello(NAME))) == hello(NAME)


@both_ways
def test_a_peer_that_half_closes_gets_the_whole_answer(box, ends, step):
    asker, answerer = ends[::step]
    asker.shutdown(socket.SHUT_WR)
    assert answerer.recv(1) == b""
    box.spawn(send_blocks, answerer, 3)
    assert read_rest(asker) == BLOCK * 3


def test_a_half_close_right_behind_the_hello_is_passed_on(box, inside):
    box.internet.serve(ORIGIN, 443, lambda peer: peer.sendall(read_rest(peer)[::-1]))
    client = inside.connect(NAME, 443)
    client.sendall(hello(NAME))
    client.shutdown(socket.SHUT_WR)
    assert read_rest(client) == hello(NAME)[::-1]


def test_keepalive_runs_on_both_legs(box, inside, ends):
    client, origin = ends
    legs = {
        inside: f"dport = :{client.getsockname()[1]}",
        box: f"sport = :{origin.getpeername()[1]} and dst {ORIGIN}",
    }
    for side, leg in legs.items():
        command = ["ss", "-Htno", "state", "established", leg]
        wait_for(lambda s=side, c=command: "timer:(keepalive" in s.run(c).stdout, leg)


def test_only_the_leg_to_the_origin_has_the_machines_congestion_control(box, inside, ends):
    client, origin = ends
    usual = box.run(["cat", "/proc/sys/net/ipv4/tcp_congestion_control"]).stdout.strip()
    legs = [
        (inside, f"dport = :{client.getsockname()[1]}", "reno"),
        (box, f"sport = :{origin.getpeername()[1]} and dst {ORIGIN}", usual),
    ]
    for side, leg, algorithm in legs:
        assert algorithm in side.run(["ss", "-Htni", "state", "established", leg]).stdout.split()


def test_bulk_crosses_both_ways_at_once_and_is_counted(box, inside, ends):
    count = 32
    senders = [box.spawn(send_blocks, end, count) for end in ends]
    digests = [box.spawn(digest, end) for end in ends]
    assert {each.result() for each in digests} == {hashlib.sha256(BLOCK * count).digest()}
    assert not any(sender.exception() for sender in senders)
    record = inside.audit.wait(event="close")
    openings = {"tcp": (b"up", b"down"), "tls": (hello(NAME), server_hello())}[record["protocol"]]
    sizes = [len(opening) + count * len(BLOCK) for opening in openings]
    assert [record["bytes_up"], record["bytes_down"]] == sizes


@both_ways
def test_a_slow_reader_holds_back_its_writer_and_nothing_else(ends, step):
    writer, reader = ends[::step]
    sent = fill(writer)
    reader.sendall(b"the other way")
    assert read(writer, 13) == b"the other way"
    assert read(reader, len(sent)) == sent


@both_ways
def test_a_reset_is_passed_on_as_a_reset(inside, ends, step):
    resetter, other = ends[::step]
    resetter.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    resetter.close()
    with pytest.raises(ConnectionResetError):
        other.recv(1)
    inside.audit.wait(event="close")


@both_ways
@pytest.mark.parametrize("how", ["close", "reset"])
def test_a_slow_reader_that_writes_to_a_peer_that_left_loses_nothing(inside, ends, step, how):
    leaver, reader = ends[::step]
    reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
    sent = BLOCK[:200_000]
    leaver.sendall(sent)
    wait_for(lambda: not any(fcntl.ioctl(leaver, termios.TIOCOUTQ, bytes(4))), "postern to take it")
    if how == "reset":
        leaver.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    leaver.close()
    with contextlib.suppress(ConnectionError):
        for _ in range(3):
            reader.sendall(b"too late")
            select.select([], [], [reader], 0.05)
    assert read(reader, len(sent)) == sent
    with pytest.raises(ConnectionResetError) if how == "reset" else contextlib.nullcontext():
        assert reader.recv(1) == b""
    assert inside.audit.wait(event="close")["detail"]


def test_a_reader_that_vanishes_frees_a_blocked_connection(inside, ends):
    client, origin = ends
    fill(origin)
    client.close()
    inside.audit.wait(event="close")
    with pytest.raises(ConnectionError):
        send_blocks(origin, 64)


def test_idle_connections_hold_no_pipe_and_closed_ones_nothing(box, inside):
    listener = box.internet.listen(ORIGIN, PORT)
    pipes_before = pipes(inside)
    pairs = [(inside.connect(NAME, PORT), box.internet.accept(listener)) for _ in range(4)]
    backlogs = [fill(origin) for _, origin in pairs]
    assert pipes(inside) > pipes_before + 2, "bulk was not spliced"
    for (client, _), sent in zip(pairs, backlogs, strict=True):
        assert read(client, len(sent)) == sent
    # One pipe, with its two ends, may be kept ready for whoever needs it next.
    wait_for(lambda: pipes(inside) <= pipes_before + 2, "the pipes to be closed")

    held = len(inside.descriptors())
    for client, origin in pairs:
        client.close()
        origin.close()
    wait_for(lambda: len(inside.descriptors()) <= held - 2 * len(pairs), "the sockets to be closed")
