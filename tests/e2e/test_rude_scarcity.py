"""Without descriptors or memory the worker refuses, and it serves again once it has them."""

import contextlib
import random
import signal
import socket
import subprocess
from pathlib import Path

from dnslib import RCODE, DNSRecord
from preloading import preload
from probes import question, udp
from rudeness import (
    DENIED,
    END_HEADERS,
    END_STREAM,
    HEADERS,
    INSPECTED,
    RELAYED,
    Scene,
    await_end_of_stream,
    cut_off,
    fields,
    frame,
    head,
    reset,
)
from streams import hello, response, vector

from lab import DNS4, WEB4, wait_for

DESCRIPTORS = 448  # The stock of marked sockets takes 256.


def test_without_descriptors_clients_wait_and_live_streams_go_on(lab, box):
    scene = Scene(lab, box)
    # Lowered behind its back, so that the worker's own accounting cannot save it.
    worker = scene.daemon.worker_pid()
    owner = Path(f"/proc/{worker}").stat()
    lower = ["prlimit", f"--nofile={DESCRIPTORS}", f"--pid={worker}"]
    subprocess.run(lower, user=owner.st_uid, group=owner.st_gid, check=True)
    live = scene.tls(RELAYED, guest=scene.polite)
    early = [scene.connect(RELAYED, 80) for _ in range(70)]
    scene.assert_sleeps()
    hoard = [scene.connect(DENIED, 443) for _ in range(DESCRIPTORS)]
    wait_for(lambda: len(scene.daemon.descriptors()) >= DESCRIPTORS, "the last descriptor")
    # These dials use up the stock of sockets, which cannot be refilled.
    for client in early:
        client.sendall(head(RELAYED))
    assert {response(client).status for client in early} == {200, 502}
    asker = udp(scene.rude, DNS4)
    for number in range(80):
        asker.sendto(question(f"n{number}.wild.example.com"), (DNS4, 53))
    assert {asker.recv(512)[3] & 15 for _ in range(80)} <= {0, 2}
    denied = scene.connect(DENIED, 80, head(DENIED))
    scene.assert_sleeps()
    live.sendall(head(RELAYED))
    assert response(live).status == 200

    for client in live, *early, *hoard:
        reset(client)
    with denied:
        assert response(denied).status == 403
    scene.assert_recovers(records=600)


class FailingMalloc:
    """Steers failing_malloc.c."""

    def __init__(self, box, in_ldns=False):
        self.env, rule = preload(box, "failing_malloc")
        self._rule = rule.cast("I")
        self._rule[4] = in_ldns

    @contextlib.contextmanager
    def failing(self, pid, seed, one_in):
        self._rule[0], self._rule[1], self._rule[3] = pid, seed, one_in
        try:
            yield
        finally:
            self._rule[3] = 0

    @property
    def failures(self):
        return self._rule[2]


def attempts(scene, tag, content):
    """Each may be refused or cut off, but none may hang, and what comes whole is right."""

    def download(client, host):
        with client:
            client.sendall(head(host, path="/files/small"))
            answer = response(client)
            assert answer.status != 200 or answer.body == content

    def send(client, data):
        with client:
            client.sendall(data)
            with contextlib.suppress(OSError):
                socket.socket.shutdown(client, socket.SHUT_WR)
            while socket.socket.recv(client, 1 << 16):
                pass

    def streams(client, host):
        with client:
            whole = END_HEADERS | END_STREAM
            get = frame(HEADERS, whole, 3, fields(host))
            client.sendall(frame(HEADERS, whole, 1, fields(INSPECTED, "DELETE")) + get)
            await_end_of_stream(client, 3)

    other_type = vector(2, question(DENIED)[:-4] + b"\0\x10\0\1")
    new = f"{tag}.wild.example.com"
    queries = b"".join(vector(2, question(name)) for name in (f"t{new}", DENIED, RELAYED, "a b"))
    return [
        lambda: download(scene.connect(RELAYED, 80), RELAYED),
        lambda: download(scene.tls(RELAYED), RELAYED),
        lambda: download(scene.tls(new), new),
        lambda: streams(scene.http2(INSPECTED), INSPECTED),
        lambda: send(scene.connect(INSPECTED, 80), head(INSPECTED, "DELETE")),
        lambda: send(scene.connect(DENIED, 80), head(DENIED)),
        lambda: send(scene.connect(DENIED, 443), hello(DENIED)),
        lambda: send(scene.connect(DENIED, 443), hello(RELAYED)),
        lambda: send(scene.connect(DENIED, 53), queries + other_type),
    ]


def test_failing_allocations_let_nothing_out_and_corrupt_nothing(lab, box):
    malloc = FailingMalloc(box)
    scene = Scene(lab, box, env=malloc.env)
    content = random.Random(1).randbytes(100_000)
    (lab.web.files / "small").write_bytes(content)
    worker = scene.daemon.worker_pid()
    # A worker with no memory for its supervisor's question is replaced, so none is asked meanwhile.
    scene.daemon.process.send_signal(signal.SIGSTOP)
    try:
        scene.assert_sleeps()
        # A TLS handshake makes thousands of allocations, and a plain request a few dozen.
        for seed, one_in in enumerate([1, 3, 10, 30, 100, 300, 1000, 3000, 10_000, 30_000] * 3):
            with malloc.failing(worker, seed, one_in):
                for attempt in attempts(scene, f"n{seed}", content):
                    with cut_off():
                        attempt()
    finally:
        scene.daemon.process.send_signal(signal.SIGCONT)
    assert malloc.failures > 100

    def inspects():
        with cut_off(), scene.tls(INSPECTED) as client:
            client.sendall(head(INSPECTED, path="/files/small"))
            return response(client).body == content
        return False

    # Every inspected request above may have failed, and the log waits a while after a failure.
    wait_for(inspects, "an inspected request")
    lab.web.log.wait(host=INSPECTED)
    scene.assert_recovers(records=2000)
    logged = scene.audit.records(event="request", verdict="allow", host=INSPECTED)
    assert len(logged) >= len(lab.web.log.records(host=INSPECTED))


def test_failing_allocations_in_ldns_may_end_the_worker_and_let_nothing_out(lab, box):
    malloc = FailingMalloc(box, in_ldns=True)
    # Where ldns does not crash, it may leak.
    asan = malloc.env["ASAN_OPTIONS"] + ":handle_segv=0:detect_leaks=0"
    scene = Scene(lab, box, env=malloc.env | {"ASAN_OPTIONS": asan})
    scene.daemon.expect_exit()
    worker = scene.daemon.worker_pid()

    def ask(name):
        """An answer is right, or is a failure. Without one, the worker must have ended."""
        with contextlib.suppress(ConnectionError), scene.connect(DENIED, 53) as client:
            client.sendall(vector(2, question(name)))
            if message := client.recv(512):
                answer = DNSRecord.parse(message[2:])
                found = answer.header.rcode, [str(record.rdata) for record in answer.rr]
                right = (RCODE.NXDOMAIN, []) if name == DENIED else (RCODE.NOERROR, [WEB4])
                assert found in (right, (RCODE.SERVFAIL, []))
                return True
        wait_for(lambda: scene.daemon.worker_pid() != worker, "a new worker")
        return False

    with malloc.failing(worker, seed=1, one_in=20):
        for number in range(200):
            if not (ask(DENIED) and ask(f"n{number}.wild.example.com")):
                break
    assert malloc.failures > 0
    scene.assert_serves()
    assert not [query for query in scene.upstream.queries if "example.net" in str(query.q.qname)]
