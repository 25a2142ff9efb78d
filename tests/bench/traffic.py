"""Drives the program of traffic.h, and makes the messages that it sends."""

import contextlib
import os
import resource
import shutil
import socket
import ssl
import struct
import subprocess
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from lab import POSTERN, USER, Lab, Namespace, wait_for

from .measure import find

PROGRAM = POSTERN.with_name("traffic")
JOB = struct.Struct("=4sHHIIIII")  # struct job
ORDER_BYTES = 17  # With its record header.
PARALLEL = 32


def client_hello(host: str, curve: str = "prime256v1") -> bytes:
    """OpenSSL's own."""
    sent, context = ssl.MemoryBIO(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_ecdh_curve(curve)
    client = context.wrap_bio(ssl.MemoryBIO(), sent, False, host)
    with contextlib.suppress(ssl.SSLWantReadError):
        client.do_handshake()
    return sent.read()


def _server_flight(lab: Lab) -> bytes:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(lab.web.certificate, lab.web.key)
    received, sent = ssl.MemoryBIO(), ssl.MemoryBIO()
    received.write(client_hello("example.com"))
    with contextlib.suppress(ssl.SSLWantReadError):
        context.wrap_bio(received, sent, server_side=True).do_handshake()
    return sent.read()


def dns_query(host: str) -> bytes:
    """For its A records."""
    labels = b"".join(bytes([len(label)]) + label.encode() for label in host.split("."))
    return struct.pack("!6H", 1, 0x0100, 1, 0, 0, 0) + labels + struct.pack("!BHH", 0, 1, 1)


def raise_descriptor_limit() -> int:
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    return hard


def use_reno(where: Namespace) -> None:
    """postern does towards the workload, and every kernel has it."""
    where.sysctl("net.ipv4.tcp_congestion_control", "reno")


def forget_closed_connections(where: Namespace) -> None:
    """Or they would use up ports and conntrack entries, and later turns would pay for earlier."""
    where.sysctl("net.ipv4.tcp_max_tw_buckets", 0)
    where.sysctl("net.ipv4.ip_local_port_range", "16384 65535")
    for state in "time_wait", "close":
        where.sysctl(f"net.netfilter.nf_conntrack_tcp_timeout_{state}", 1)


@dataclass(frozen=True)
class Job:
    address: str
    port: int
    opening: bytes
    up_bytes: int = 1
    down_bytes: int = 1
    seed: int = 0
    tunnel: bytes = b""  # A CONNECT, which is answered before a ClientHello is sent.

    def through(self, address: str, port: int) -> "Job":
        """The same by way of a proxy. It is asked for the address, as postern asks."""
        target = f"{self.address}:{self.port}"
        head = f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n"
        return replace(self, address=address, port=port, tunnel=head.encode())


@dataclass(frozen=True)
class Outcome:
    finished: int
    seconds: float
    cut_ports: set[int]

    @classmethod
    def of(cls, output: str) -> "Outcome":
        cut = {int(line.split()[1]) for line in output.splitlines() if line.startswith("cut")}
        return cls(int(find(r"finished (\d+)", output)), float(find(r" in (\S+)", output)), cut)


class Traffic:
    """An origin on the lab's internet, and clients of it."""

    def __init__(self, lab: Lab, address: str, ports: range, logged: bool = False) -> None:
        shutil.copy(Path(os.environ["POSTERN"]).with_name(PROGRAM.name), PROGRAM)
        lab.internet.sysctl("net.ipv4.tcp_max_tw_buckets", 0)
        use_reno(lab.internet)
        self._dir, self._flight = lab.internet.dir, _server_flight(lab)
        flight, self.log = self._dir / "flight", self._dir / "arrivals"
        flight.write_bytes(self._flight)
        command = [PROGRAM, "origin", address, ports.start, len(ports), flight]
        with self.log.open("a") as log:
            mode = "log" if logged else "quiet"
            self.origin = lab.internet.popen([*command, mode], stdout=log, stderr=None)
        wait_for(self.log.read_text, "the origin")
        self.log.write_text("")

    def _command(
        self, mode: str, jobs: Iterable[Job], parallel: int, amount: float
    ) -> list[object]:
        plan = self._dir / f"plan{threading.get_native_id()}"
        with plan.open("wb") as file:
            for job in jobs:
                flight_bytes = len(self._flight) if job.opening.startswith(b"\x16") else 0
                where = socket.inet_aton(job.address), job.port
                order = job.seed, job.up_bytes, job.down_bytes
                opening = job.tunnel + job.opening
                sizes = len(opening), flight_bytes, len(job.tunnel)
                file.write(JOB.pack(*where, *sizes, *order) + opening)
        return [PROGRAM, mode, plan, parallel, amount]

    def run(
        self,
        where: Namespace,
        mode: str,
        jobs: list[Job],
        amount: float,
        parallel: int = PARALLEL,
        user: str = USER,
    ) -> Outcome:
        command = self._command(mode, jobs, parallel, amount)
        return Outcome.of(where.run(command, user=user, check=True, timeout=3600).stdout)

    @contextlib.contextmanager
    def holding(self, where: Namespace, job: Job, count: int) -> Iterator[Outcome]:
        """Fails unless all of the connections last until the end of the block."""
        command, pipe = self._command("hold", [job], PARALLEL, count), subprocess.PIPE
        with where.popen(command, user=USER, stdin=pipe, stdout=pipe, stderr=None) as holder:
            assert holder.stdout
            yield Outcome.of(holder.stdout.readline())
        if holder.returncode != 0:
            raise AssertionError("an idle connection was closed")
