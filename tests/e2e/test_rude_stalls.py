"""A workload that stops half-way, or never reads, costs bounded memory and no processor time."""

import contextlib
import socket
import ssl

import pytest
from probes import question
from rudeness import (
    DATA,
    DENIED,
    END_HEADERS,
    HEADERS,
    INSPECTED,
    KIB,
    MIB,
    OWN,
    OWN_INSPECTED,
    OWN_RELAYED,
    PREFACE,
    RELAYED,
    SETTINGS,
    Scene,
    cut_off,
    fields,
    frame,
    head,
    is_sanitized,
    reset,
)
from streams import extension, hello, read_rest, vector

from lab import wait_for

BOUND = 256 * MIB


def test_whatever_stalls_before_its_request_is_timed_out(lab, box):
    scene = Scene(lab, box)
    unfinished = frame(HEADERS, 0, 1, fields(DENIED, scheme="http"))
    stalled = []
    for _ in range(20):
        stalled += [
            scene.connect(DENIED, 443),
            scene.connect(DENIED, 443, hello(RELAYED)[:-1]),
            scene.connect(DENIED, 80, head(RELAYED)[:-2]),
            scene.connect(DENIED, 80, PREFACE + frame(SETTINGS) + unfinished),
            scene.connect(DENIED, 53, vector(2, question(DENIED))[:-1]),
            scene.connect(INSPECTED, 443, scene.real_hello(INSPECTED)),
            scene.tls(INSPECTED),
        ]
        stalled[-1].sendall(head(INSPECTED, "DELETE")[:-2])
    scene.assert_serves()
    scene.assert_sleeps()
    for client in stalled:
        with client:
            read_rest(client)
    scene.assert_recovers(records=50)
    assert scene.counted(reason="handshake-failed") == 20
    assert scene.counted(event="request", status=408) == 60


def stuff(senders):
    """Sends until a whole round finds no room."""
    block = bytes(64 * KIB)
    taken = True
    while taken:
        taken = False
        for sender in senders:
            sender.setblocking(False)
            with contextlib.suppress(BlockingIOError, ssl.SSLWantWriteError):
                taken |= sender.send(block) > 0


def test_readers_that_never_read_hold_back_only_their_writers(lab, box):
    box.sysctl("net.ipv4.tcp_rmem", "4096 131072 262144")
    box.sysctl("net.ipv4.tcp_wmem", "4096 16384 262144")
    scene = Scene(lab, box)
    plain, secure = box.internet.listen(OWN, 80), box.internet.listen(OWN, 443)
    ends = []
    for _ in range(5):
        ends += [scene.connect(OWN_RELAYED, 443, hello(OWN_RELAYED)), box.internet.accept(secure)]
        for client, listener in [
            (scene.connect(OWN_INSPECTED, 80), plain),
            (scene.tls(OWN_INSPECTED), secure),
        ]:
            client.sendall(head(OWN_INSPECTED, "POST", length=1 << 40))
            ends += [client, scene.accept_request(listener)]
            ends[-1].sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (1 << 40))
    for end in ends:
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 128 * KIB)
    for _ in range(2):
        stuff(ends[1::2])
        scene.assert_sleeps()
        stuff(ends[::2])
    scene.assert_sleeps()
    scene.assert_serves()
    wait_for(lambda: scene.metric("connections ") >= 15, "all connections to be counted")
    assert wait_for(lambda: scene.metric("held_bytes"), "some bytes to be held") < 15 * MIB
    for client in ends[::2]:
        reset(client)
    scene.assert_recovers(records=50)


def stall_uploads(scene):
    """Fills the windows of 128 streams, which is 8 MiB."""
    client = scene.connect(OWN_RELAYED, 80, PREFACE + frame(SETTINGS))
    block = fields(OWN_RELAYED, "POST", scheme="http")
    with cut_off():
        # The connection's own window opens with postern's first frames.
        client.recv(KIB)
        for number in range(1, 256, 2):
            body = 4 * frame(DATA, 0, number, bytes(16 * KIB - 1))
            client.sendall(frame(HEADERS, END_HEADERS, number, block) + body)
    return client


def test_past_the_bound_on_memory_the_heaviest_sandbox_loses_connections(lab, box):
    scene = Scene(lab, box)
    box.internet.listen(OWN, 80)
    light = scene.tls(INSPECTED)
    polite = scene.tls(INSPECTED, guest=scene.polite)
    clients = scene.serve_during(lambda: [stall_uploads(scene) for _ in range(44)])
    scene.assert_sleeps()
    assert "256 MiB" in scene.audit.wait(sandbox="tap1", reason="limit")["detail"]
    wait_for(lambda: BOUND * 3 // 4 < scene.metric("held_bytes") <= BOUND, "nearly the bound")
    scene.assert_serves()
    for spared in light, polite:
        with spared:
            spared.sendall(head(INSPECTED))
            assert spared.recv(12) == b"HTTP/1.1 200"
    for client in clients:
        reset(client)
    scene.assert_recovers(records=44 * 132, peak=BOUND * 5 // 4)


def stall_http2(scene):
    client = scene.http2(INSPECTED)
    client.sendall(frame(HEADERS, 0, 1, fields(INSPECTED)))
    return client


STALLS = {
    "hello": lambda s: s.connect(DENIED, 443, hello(RELAYED, extension(21, bytes(50_000)))[:-1]),
    "head": lambda s: s.connect(DENIED, 80, head(RELAYED)[:-2] + b"X: " + b"x" * 50_000),
    "handshake": lambda s: s.connect(INSPECTED, 443, s.real_hello(INSPECTED)),
    "tls": lambda s: s.tls(INSPECTED),
    "http2": stall_http2,
}


@pytest.mark.parametrize("kind", STALLS)
def test_held_bytes_are_near_the_real_growth(lab, box, kind):
    scene = Scene(lab, box)
    for _ in range(150):
        STALLS[kind](scene)
    scene.assert_sleeps()
    resident = scene.growth()

    def is_near():
        held = scene.metric("held_bytes")
        return held > 2 * MIB and (is_sanitized() or held / 3 < resident < held * 3 / 2)

    wait_for(is_near, f"the metric to be near {resident}")
