"""Two guests of one daemon, one rude and one polite, and what must hold whatever the first does."""

import contextlib
import hashlib
import http.client
import itertools
import resource
import socket
import ssl
import struct
import time
from pathlib import Path

import hpack
from controlling import PAGE_S, ask
from guests import Guest
from inspecting import policy, server_context
from probes import NOERROR, rcode, udp
from streams import read, read_until, response

from lab import EVIL4, MIRROR4, PATIENCE_S, SPARE4, WEB4, wait_for
from lab.postern import binary
from lab.scripted_dns import ScriptedDns, reply

KIB, MIB = 1 << 10, 1 << 20
RELAYED, INSPECTED, DENIED = "example.com", "mirror.example.com", "evil.example.net"
# The test plays these origins itself, at OWN.
OWN_RELAYED, OWN_INSPECTED, ASKING = (f"{n}.example.org" for n in ("relayed", "inspected", "ask"))
OWN, UPSTREAM = SPARE4[40], SPARE4[41]
ADDRESSES = {INSPECTED: MIRROR4, DENIED: EVIL4, OWN_RELAYED: OWN, OWN_INSPECTED: OWN, ASKING: OWN}
POLICY = policy(
    {"host": RELAYED, "inspect": False},
    {"host": OWN_RELAYED, "inspect": False},
    {"host": "*.lost.example.com", "inspect": False},
    {"host": INSPECTED, "methods": ["GET"]},
    {"host": OWN_INSPECTED, "inspect": True},
    {"host": "*.wild.example.com", "inspect": True},
    {"host": ASKING, "methods": ["GET", "POST"], "ask": True},
)
# The worker keeps a stock of marked sockets, of four kinds, which it does not watch.
STOCK_MAX = 4 * 64

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
DATA, HEADERS, PRIORITY, RST_STREAM, SETTINGS, PING, CONTINUATION = 0, 1, 2, 3, 4, 6, 9
END_STREAM, END_HEADERS = 1, 4


def frame(kind, flags=0, stream=0, payload=b""):
    return len(payload).to_bytes(3, "big") + struct.pack("!BBI", kind, flags, stream) + payload


def fields(host, method="GET", path="/", scheme="https"):
    """A header block that may be sent any number of times."""
    pairs = {":method": method, ":scheme": scheme, ":authority": host, ":path": path}
    return hpack.Encoder().encode([(*pair, True) for pair in pairs.items()])


def await_end_of_stream(client, number):
    while len(header := read(client, 9)) == 9:
        read(client, int.from_bytes(header[:3], "big"))
        if header[8] == number and (header[3] == RST_STREAM or header[4] & END_STREAM):
            return


def head(host, method="GET", path="/", length=None):
    sized = "" if length is None else f"Content-Length: {length}\r\n"
    return f"{method} {path} HTTP/1.1\r\nHost: {host}\r\n{sized}\r\n".encode()


def reset(connection):
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    connection.close()


def is_sanitized():
    return b"__asan_init" in binary().read_bytes()


def answer_unless_lost(query):
    name = str(query.q.qname)[:-1]
    if not name.endswith(".lost.example.com"):
        yield reply(query, f"{name}. 60 A {ADDRESSES.get(name, WEB4)}")


class Scene:
    """`script` plays the upstream resolver; the other options are the daemon's."""

    def __init__(self, lab, box, script=answer_unless_lost, **options):
        resource.setrlimit(
            resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2
        )
        self.lab, self.box = lab, box
        self.rude, self.polite = Guest(box, 1, ipv6=False), Guest(box, 2, ipv6=False)
        self.upstream = ScriptedDns(box.internet, UPSTREAM, script)
        arguments = "--interface", "tap*", "--resolver", UPSTREAM, "--metrics", "127.0.0.1:9400"
        self.daemon = box.daemon(*arguments, "--workers=1", policy=POLICY, **options)
        self.audit = self.daemon.audit
        self._proc = Path(f"/proc/{self.daemon.worker_pid()}")
        self._contexts = {}
        self._serving = server_context(lab.web.certificate, lab.web.key)
        self._numbers = itertools.count()
        self._watched, self._descriptors = self.watched(), len(self.daemon.descriptors())
        self.assert_serves()
        self._resident = self._status("VmRSS")

    def context(self, alpn="http/1.1"):
        if alpn not in self._contexts:
            self._contexts[alpn] = ssl.create_default_context(cafile=self.daemon.bundle)
            self._contexts[alpn].set_alpn_protocols([alpn])
        return self._contexts[alpn]

    def connect(self, host, port, data=b"", guest=None):
        client = (guest or self.rude).connect(ADDRESSES.get(host, WEB4), port)
        client.sendall(data)
        return client

    def tls(self, host, alpn="http/1.1", guest=None):
        plain = self.connect(host, 443, guest=guest)
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        secured = self.context(alpn).wrap_socket(plain, server_hostname=host)
        return (guest or self.rude).cleanup.enter_context(secured)

    def http2(self, host):
        client = self.tls(host, "h2")
        client.sendall(PREFACE + frame(SETTINGS))
        return client

    def real_hello(self, host):
        """A ClientHello that a server can answer."""
        out = ssl.MemoryBIO()
        with contextlib.suppress(ssl.SSLWantReadError):
            self.context().wrap_bio(ssl.MemoryBIO(), out, server_hostname=host).do_handshake()
        return out.read()

    def accept_request(self, listener):
        """The origin's end of a connection, once it has read a request's head."""
        origin = self.box.internet.accept(listener)
        if listener.getsockname()[1] == 443:
            origin = self._serving.wrap_socket(origin, server_side=True)
            self.box.internet.cleanup.enter_context(origin)
        read_until(origin, b"\r\n\r\n")
        return origin

    def metric(self, name):
        ask(self.box, self.daemon, "status")
        time.sleep(PAGE_S)
        with self.box.connect("127.0.0.1", 9400) as client:
            client.sendall(head("localhost", path="/metrics"))
            lines = response(client).body.decode().splitlines()
        return sum(int(line.split()[-1]) for line in lines if line.startswith(f"postern_{name}"))

    def watched(self):
        """How many descriptors are in the worker's epoll sets."""
        count = 0
        for path in (self._proc / "fdinfo").iterdir():
            with contextlib.suppress(FileNotFoundError):
                count += path.read_text().count("tfd:")
        return count

    def _status(self, name):
        return int((self._proc / "status").read_text().split(f"{name}:")[1].split()[0]) * KIB

    def growth(self):
        return self._status("VmRSS") - self._resident

    def assert_peak_below(self, size):
        """ASan keeps what is freed, so there the resident size says nothing."""
        assert is_sanitized() or self._status("VmHWM") - self._resident < size

    def assert_sleeps(self):
        def busy_ns():
            return int((self._proc / "schedstat").read_text().split()[0])

        def slept():
            before = busy_ns()
            time.sleep(0.1)
            return busy_ns() - before < 5e6 and "(sleeping)" in (self._proc / "status").read_text()

        wait_for(slept, "the worker to sleep")

    def assert_serves(self):
        """The polite guest looks up a new name, and downloads in each of the three ways."""
        name = f"polite{next(self._numbers)}.wild.example.com"
        with udp(self.polite, UPSTREAM) as asker:
            assert rcode(asker, name) == NOERROR
        for host, secure in (RELAYED, False), (RELAYED, True), (name, True):
            guest = self.polite
            client = self.tls(host, guest=guest) if secure else self.connect(host, 80, guest=guest)
            with client:
                client.sendall(head(host, path="/files/download.bin"))
                digest = hashlib.sha256(response(client).body).hexdigest()
            assert digest == self.lab.web.download_sha256

    def serve_during(self, flood):
        flooding = self.rude.spawn(flood)
        self.assert_serves()
        return flooding.result(3 * PATIENCE_S)

    def assert_released(self):
        wait_for(
            lambda: self.watched() <= self._watched,
            lambda: f"{self.watched()} watched descriptors to be {self._watched} again",
        )
        assert len(self.daemon.descriptors()) <= self._descriptors + STOCK_MAX
        wait_for(lambda: self.metric("held_bytes") == 0, "no memory to be held")

    def assert_recovers(self, records, peak=16 * MIB):
        """The rude guest has left, having added at most that many records to the log."""
        self.assert_released()
        self.assert_sleeps()
        self.assert_serves()
        self.assert_peak_below(peak)
        assert self._proc.name == str(self.daemon.worker_pid())
        assert self.daemon.stop() == 0
        assert not self.box.witness.packets(EVIL4)
        assert not [query for query in self.upstream.queries if "example.net" in str(query.q.qname)]
        assert not self.lab.web.log.records(method="DELETE")
        assert not self.audit.records(sandbox="tap2", verdict="deny")
        assert len(self.audit.records(sandbox="tap1")) <= records

    def counted(self, **wanted):
        """How many events the rude guest's records stand for."""
        return sum(r.get("count", 1) for r in self.audit.records(sandbox="tap1", **wanted))


def cut_off():
    return contextlib.suppress(ConnectionError, ssl.SSLError, http.client.HTTPException)
