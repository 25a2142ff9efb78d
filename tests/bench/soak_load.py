"""The soak's connections, in batches.

Each batch has an origin address of its own, and each of its connections a port of its own. So the
pair names one connection to the client, to the origin and in the audit log.
"""

import hashlib
import itertools
import random
import socket
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from lab import DNS4, SPARE4, Daemon, Lab

from .measure import KIB, MIB
from .nginx import STREAM_MODULE, Nginx
from .traffic import ORDER_BYTES, Job, Traffic, client_hello, dns_query

# In hundredths of a batch. nginx serves the last kind, and traffic's origin the others.
SHARES = {"tls": 54, "tcp": 10, "address": 10, "http": 15, "denied": 10, "inspected": 1}
FIRST_PORT = 10_000
ADDRESSES, STRANGER = SPARE4[:-1], SPARE4[-1]  # No name resolves to the last.
DENIED = "denied.example.net"
LARGE_ONE_IN, LARGE_BYTES = 400, 4 * MIB
QUESTIONS = 20  # For each batch, of each verdict.

# Connections come through `stream`, which logs them even if they never carry a request.
FRONT = """
load_module {module};
stream {{
    log_format arrival $server_addr:$server_port;
    server {{
        listen {ports};
        access_log arrivals arrival;
        proxy_pass 127.0.0.1:443;
    }}
}}
"""
FILES = """
log_format request $http_host;
access_log requests request;
server {{
    listen 127.0.0.1:443 ssl http2;
    root {root};
    dav_methods PUT;
    client_max_body_size 0;
}}
"""


@dataclass(frozen=True)
class Batch:
    number: int

    @property
    def address(self) -> str:
        return ADDRESSES[self.number % len(ADDRESSES)]

    def host(self, kind: str) -> str:
        zone = "wild" if kind == "inspected" else kind  # The origin's certificate has that one.
        return f"b{self.number % len(ADDRESSES)}.{zone}.example.com"


def _span(ports: range) -> str:
    return f"{ports[0]}-{ports[-1]}"


def _sha256(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


class Load:
    """The origins, and batches of `size` connections to them. `size` is a multiple of 100."""

    def __init__(self, lab: Lab, size: int) -> None:
        self._files, self._random = lab.web.files, random.Random(1)
        edges = itertools.accumulate((size * n // 100 for n in SHARES.values()), initial=FIRST_PORT)
        self.ports = dict(
            zip(SHARES, itertools.starmap(range, itertools.pairwise(edges)), strict=True)
        )
        batches, kinds = map(Batch, range(len(ADDRESSES))), ["tls", "tcp", "http", "inspected"]
        lab.dns.restart(
            *(f"--host-record={','.join(map(b.host, kinds))},{b.address}" for b in batches)
        )
        self.traffic = Traffic(lab, "0.0.0.0", range(FIRST_PORT, self.ports["denied"].stop), True)
        front = FRONT.format(module=STREAM_MODULE, ports=_span(self.ports["inspected"]))
        self.nginx = Nginx(lab, lab.internet, "127.0.0.1", FILES.format(root=self._files), front)
        for name, length in ("small", 3 * KIB), ("large", MIB):
            (self._files / name).write_bytes(self._random.randbytes(length))

    def policy(self, version: int) -> str:
        """Versions differ in a rule that no connection uses."""
        span = {kind: _span(ports) for kind, ports in self.ports.items()}
        return f"""version: 1
allow:
  - {{host: "*.tls.example.com", ports: [{span["tls"]}, {span["denied"]}], inspect: false}}
  - "tcp://*.tcp.example.com:{span["tcp"]}"
  - 198.51.100.0/24:{span["address"]}
  - "*.http.example.com:{span["http"]}"
  - {{host: "*.wild.example.com", ports: [{span["inspected"]}], methods: [GET, PUT]}}
  - version{version}.example.com
"""

    def _size(self) -> int:
        large = self._random.randrange(LARGE_ONE_IN) == 0
        return self._random.randint(1, LARGE_BYTES if large else 4 * KIB)

    def _jobs(self, batch: Batch) -> Iterator[Job]:
        hello, denied_hello = client_hello(batch.host("tls")), client_hello(DENIED)

        def job(port: int, opening: bytes | str, address: str = batch.address) -> Job:
            """A string is the host of an HTTP request."""
            up, down = self._size(), self._size()
            if isinstance(opening, str):
                fields = f"Host: {opening}:{port}\r\nContent-Length: {ORDER_BYTES + up}\r\n"
                opening = f"POST / HTTP/1.1\r\n{fields}\r\n".encode()
            return Job(address, port, opening, up, down, self._random.randrange(1, 1 << 32))

        yield from (job(port, hello) for port in self.ports["tls"])
        yield from (job(port, b"") for port in [*self.ports["tcp"], *self.ports["address"]])
        yield from (job(port, batch.host("http")) for port in self.ports["http"])
        denied = self.ports["denied"]
        yield from (job(port, denied_hello) for port in denied[0::4])
        yield from (job(port, DENIED) for port in denied[1::4])
        yield from (job(port, b"") for port in denied[2::4])
        yield from (job(port, hello, STRANGER) for port in denied[3::4])

    def jobs(self, batch: Batch) -> list[Job]:
        jobs = list(self._jobs(batch))
        self._random.shuffle(jobs)
        return jobs

    def inspected(self, inside: Daemon, batch: Batch) -> set[int]:
        """Uploads and downloads in both versions, by curl. Returns the ports that were cut."""
        sections, transfers = [], {}
        for turn, port in enumerate(self.ports["inspected"], batch.number):
            version, is_upload = ("1.1", "2")[turn % 2], turn % 4 >= 2
            source = self._files / ("large" if turn % 17 == 0 else "small")
            copy = (self._files if is_upload else inside.dir) / str(port)
            copy.unlink(missing_ok=True)
            url = f"url=https://{batch.host('inspected')}:{port}/"
            lines = [f"{url}{port}", f"upload-file={source}"]
            lines = lines if is_upload else [f"{url}{source.name}", f"output={copy}"]
            report = r'write-out="%{stderr}%{remote_port} %{exitcode} %{http_version}\n"'
            sections.append("\n".join([*lines, f"http{version}", "ipv4", "fail", "silent", report]))
            transfers[port] = version, source, copy
        command = ["curl", "--no-progress-meter", "--parallel", "--parallel-max", 4, "-K", "-"]
        done = inside.run(command, input="\nnext\n".join(sections), timeout=120)
        for number, status, version in map(str.split, done.stderr.splitlines()):
            if status == "0":
                wanted, source, copy = transfers.pop(int(number))
                if version != wanted or _sha256(source) != _sha256(copy):
                    raise AssertionError(f"{copy} is damaged, or did not use HTTP/{wanted}")
        return set(transfers)


def resolves(inside: Daemon, host: str) -> bool:
    """Asks again as a stub resolver does, since a killed worker takes its questions with it."""
    with inside.call(socket.socket, socket.AF_INET, socket.SOCK_DGRAM) as client:
        client.settimeout(1)
        for _ in range(20):
            client.sendto(dns_query(host), (DNS4, 53))
            try:
                return client.recv(512)[7] > 0
            except TimeoutError:
                continue
    raise AssertionError(f"no DNS response for {host}")


def ask_questions(inside: Daemon, batch: Batch) -> None:
    for n in range(QUESTIONS):
        if not resolves(inside, f"q{n}.wild.example.com"):
            raise AssertionError(f"an allowed name did not resolve in batch {batch.number}")
        if resolves(inside, f"q{n}.{DENIED}"):
            raise AssertionError(f"a denied name resolved in batch {batch.number}")
