"""`make bench-inspect`: what inspection costs in requests a second, and in memory."""

import argparse
import contextlib
import functools
import hashlib
import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from lab import SPARE4, Daemon, Lab, Namespace, seal, wait_for
from lab.topology import UIDS

from .bodies import measure_bodies
from .measure import MIB, Processes, Spread, find, in_turns, ratio
from .nginx import Nginx
from .profile import keep_symbols, recording
from .report import Report

RATE_TARGET = 1  # Of nginx's, at least.
MEMORY_TARGET_MIB = 8
WARM_UP_REQUESTS = 1000

HOST, ADDRESS = "bench.example.com", SPARE4[0]
ORIGINS = {"HTTP/1.1": "h1.example.com", "HTTP/2": "h2.example.com"}
VERSIONS = {"HTTP/1.1": ["--h1", "-c", "32"], "HTTP/2": ["-c", "4", "-m", "8"]}
NEW_CONNECTIONS = "new connections"
LOADS = {f"{version} requests": options for version, options in VERSIONS.items()}
LOADS[NEW_CONNECTIONS] = [*VERSIONS["HTTP/1.1"], "-H", "Connection: close"]
REDIRECT = f"""table ip peer {{
    chain output {{
        type nat hook output priority -100
        meta skuid != {UIDS["git"]} tcp dport 443 redirect
    }}
}}
"""
POLICY = f"""
version: 1
allow:
  - {{host: {HOST}, methods: [GET], paths: [/api/**]}}
  - {{host: h1.example.com, methods: [GET, PUT]}}
  - {{host: h2.example.com, methods: [GET, PUT]}}
"""

# In HTTP/1.1 only, which is all that nginx speaks to an upstream: both proxies do the same work.
ORIGIN = f"""
access_log off;
server {{
    listen {ADDRESS}:443 ssl;
    return 200 "{"x" * 1024}";
}}
"""
PROXY = f"""
access_log access.log;
upstream origin {{
    server {ADDRESS}:443;
    keepalive 64;
    keepalive_requests 1000000000;
}}
server {{
    listen 127.0.0.1:443 ssl http2;
    location /api/ {{
        proxy_pass https://origin;
        proxy_http_version 1.1;
        proxy_set_header Connection "";
        proxy_set_header Host $host;
        proxy_ssl_protocols TLSv1.3;
        proxy_ssl_name {HOST};
        proxy_ssl_server_name on;
        proxy_ssl_verify on;
        proxy_ssl_trusted_certificate /etc/ssl/certs/ca-certificates.crt;
    }}
}}
"""


@dataclass
class Proxy:
    clients: Namespace
    processes: Processes
    log: Path


@dataclass
class Sample:
    per_second: float
    cpu_us: float  # The proxy's, for each request.


def load(proxy: Proxy, kind: str, requests: int) -> Sample:
    """Fails unless every request was answered and logged."""
    requests //= 25 if kind == NEW_CONNECTIONS else 1
    command = ["h2load", "-n", requests, *LOADS[kind], f"--connect-to={ADDRESS}:443"]
    os.truncate(proxy.log, 0)  # Or a virtual machine would spend the turn mapping new memory.
    cpu_s = proxy.processes.cpu_s()
    done = proxy.clients.run([*command, f"https://{HOST}/api/item"], check=True, timeout=600)
    cpu_s = proxy.processes.cpu_s() - cpu_s
    if int(find(r"(\d+) 2xx", done.stdout)) != requests:
        sys.exit(f"requests failed:\n{done.stdout}")

    def all_logged() -> bool:
        with proxy.log.open("rb") as log:
            return sum(b"/api/item" in line for line in log) >= requests

    wait_for(all_logged, f"each request in {proxy.log}")
    return Sample(float(find(r"([\d.]+) req/s", done.stdout)), cpu_s / requests * 1e6)


def compare_rates(
    lab: Lab, report: Report, requests: int, rounds: int, profile: BinaryIO | None
) -> None:
    with contextlib.ExitStack() as stack:
        ours, theirs = (stack.enter_context(contextlib.closing(lab.box())) for _ in range(2))
        lab.dns.set(HOST, ADDRESS)
        Nginx(lab, ours.internet, ADDRESS, ORIGIN)
        nginx, postern = Nginx(lab, theirs, "127.0.0.1", PROXY), ours.daemon(policy=POLICY)
        theirs.run(["nft", "-f", "-"], input=REDIRECT, check=True)
        proxies = {
            "postern": Proxy(postern, Processes(postern.process.pid), postern.audit.path),
            "nginx": Proxy(theirs, nginx.processes, nginx.dir / "access.log"),
        }
        if profile:
            stack.enter_context(recording(ours, postern, profile))
        rows = []
        for kind in LOADS:
            runs = {n: functools.partial(load, p, kind, requests) for n, p in proxies.items()}
            for proxy in proxies.values():
                load(proxy, kind, WARM_UP_REQUESTS)
            results = in_turns(runs, rounds)
            rates = {name: [s.per_second for s in samples] for name, samples in results.items()}
            bars = {name: Spread.of(values) for name, values in rates.items()}
            for name, samples in results.items():
                cpu = Spread.of(sample.cpu_us for sample in samples)
                rows.append([kind, name, f"{bars[name]:,.0f}", f"{cpu:.1f}"])
            report.panel(f"Inspected {kind}, per second", bars, ",.0f")
            share = ratio(rates["postern"], rates["nginx"])
            report.at_least(f"{kind} a second, of nginx's", share, RATE_TARGET)
    caption = "Requests for 1 KiB, 32 at a time:"
    report.table(caption, ["load", "proxy", "requests/s", "CPU µs each"], rows)


def transfer(inside: Daemon, version: str, host: str, file: Path, sha256: str) -> None:
    """Up and then down. The receiver hashes, which checks the bytes and makes it the slow end."""
    curl = f"curl -fsS --http{version.removeprefix('HTTP/')} https://{host}"
    up = json.loads(inside.run(f"{curl}/up -T {file}", check=True, timeout=600).stdout)["sha256"]
    down = inside.run(f"{curl}/files/{file.name} | sha256sum", timeout=600).stdout.split()[0]
    if not up == down == sha256:
        sys.exit(f"{file.name} was damaged between {version} and {host}")


def zeros(lab: Lab, name: str, size: int) -> tuple[Path, str]:
    """A file that the origins serve, and its digest."""
    path = lab.web.files / name
    with path.open("w+b") as file:
        file.truncate(size)
        return path, hashlib.file_digest(file, "sha256").hexdigest()


def measure_memory(lab: Lab, report: Report, size: int) -> None:
    lab.app.reset()
    small, large = zeros(lab, "small.bin", 1), zeros(lab, "large.bin", size)
    rows, worst = [], 0
    for version in VERSIONS:
        for origin_version, host in ORIGINS.items():
            # A new postern each time: one that has grown already would hide the growth.
            with contextlib.closing(lab.box()) as box:
                inside = box.daemon(policy=POLICY)
                processes = Processes(inside.process.pid)
                transfer(inside, version, host, *small)
                work = functools.partial(transfer, inside, version, host, *large)
                added = processes.added_bytes(work)
            worst = max(worst, added)
            rows.append([version, origin_version, f"{added / MIB:.2f}"])
    caption = f"Peak resident memory that an upload and a download of {size // MIB:,} MiB add:"
    report.table(caption, ["client", "origin", "added MiB"], rows)
    report.under("MiB that a transfer adds, at worst", Spread.of([worst / MIB]), MEMORY_TARGET_MIB)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=25_000, help="in each run")
    parser.add_argument("--rounds", type=int, default=11, help="runs of each proxy")
    parser.add_argument("--mib", type=int, default=2048, help="size of the upload and download")
    parser.add_argument("--perf", metavar="FILE", help="record postern's worker during the rates")
    parser.add_argument("--publish", action="store_true", help="write into docs/performance.md")
    settings = parser.parse_args()
    seal()
    turns = f"{settings.rounds} rounds of {settings.requests:,} requests."
    report = Report("bench-inspect", "performance-inspect.svg", turns)
    with contextlib.ExitStack() as stack:
        profile = stack.enter_context(open(settings.perf, "wb")) if settings.perf else None
        lab = Lab()
        lab.tap.mute()
        if profile:
            keep_symbols()
        compare_rates(lab, report, settings.requests, settings.rounds, profile)
    measure_memory(lab, report, settings.mib * MIB)
    measure_bodies(lab, report)
    return report.finish(settings.publish)


if __name__ == "__main__":
    sys.exit(main())
