"""The figures `floods` and `workers`: guests beside each other."""

import contextlib
import functools
import json
import socket
import statistics
import time
from collections.abc import Callable, Iterator, Sequence

from lab import DNS4, SPARE4, Box, Daemon, Lab, Namespace

from .measure import MIB, Processes, Spread, in_turns, ratio, running_on
from .peers import ADDRESS, DENIED, HOST
from .report import Report
from .traffic import Job, Traffic, client_hello, dns_query

INSPECTED, QUIET_ADDRESS = "www.example.com", SPARE4[2]
POLICY = f"""version: 1
allow:
  - {{host: {HOST}, inspect: false}}
  - {{host: {INSPECTED}, paths: [/json], json: {{/model: [small]}}}}
  - {{host: {INSPECTED}, inspect: true}}
  - {QUIET_ADDRESS}:7
"""
FLOOD_S, PAUSE_S = 2, 0.001


def add_guest(box: Box, number: int) -> Namespace:
    guest = box.cleanup.enter_context(contextlib.closing(Namespace()))
    box.sysctl("net.ipv4.ip_forward", 1)
    box.ip(
        f"link add tap{number} type veth peer name eth0 netns {guest.path}",
        f"address add 172.17.{number}.1/24 dev tap{number}",
        f"link set tap{number} up",
    )
    guest.ip(
        "link set eth0 up",
        f"address add 172.17.{number}.2/24 dev eth0",
        f"route add default via 172.17.{number}.1",
    )
    return guest


@contextlib.contextmanager
def host(lab: Lab, guests: int, workers: int) -> Iterator[tuple[Daemon, list[Namespace]]]:
    with contextlib.closing(lab.box(ipv6=False)) as box:
        added = [add_guest(box, number) for number in range(guests)]
        yield box.daemon("--interface", "tap*", f"--workers={workers}", policy=POLICY), added


def round_trip_ms(client: socket.socket, origin: socket.socket) -> float:
    time.sleep(PAUSE_S)
    began = time.perf_counter()
    for sender, receiver in (client, origin), (origin, client):
        sender.sendall(b"x")
        if receiver.recv(1) != b"x":
            raise AssertionError("the quiet guest's stream was cut")
    return (time.perf_counter() - began) * 1e3


def floods(traffic: Traffic, guest: Namespace) -> dict[str, Callable[[], object]]:
    def flood(mode: str, job: Job, parallel: int = 256) -> Callable[[], object]:
        return functools.partial(traffic.run, guest, mode, [job], FLOOD_S, parallel)

    allowed, slow_hello = client_hello(HOST), client_hello(INSPECTED, "secp384r1")
    requests = ["h2load", "-D", FLOOD_S, "-c8", "-m32", f"https://{INSPECTED}/"]
    prompt = guest.dir / "prompt.json"
    prompt.write_text(json.dumps({"model": "other", "text": ["word " * 100] * 30_000}))
    posts = ["h2load", "-D", FLOOD_S, "-c4", "-d", prompt, "-H", "Content-Type: application/json"]
    return {
        "nothing": lambda: time.sleep(FLOOD_S),
        "connections": flood("connect", Job(ADDRESS, 443, allowed)),
        "denied connections": flood("greet", Job(ADDRESS, 443, client_hello(DENIED))),
        "DNS questions": flood("ask", Job(DNS4, 53, dns_query(HOST)), 64),
        "small messages": flood("exchange", Job(ADDRESS, 443, allowed)),
        "downloads": flood("exchange", Job(ADDRESS, 443, allowed, down_bytes=8 * MIB), 16),
        "P-384 hellos": flood("greet", Job(ADDRESS, 443, slow_hello), 1000),
        "inspected requests": functools.partial(guest.run, requests, check=True),
        "15 MB bodies of JSON": functools.partial(
            guest.run, [*posts, f"https://{INSPECTED}/json"], check=True
        ),
    }


def report_floods(lab: Lab, traffic: Traffic, report: Report, cores: Sequence[int]) -> None:
    """Both guests have the one worker."""
    slowest = {}
    with (
        host(lab, 2, 1) as (daemon, (rude, quiet)),
        lab.internet.listen(QUIET_ADDRESS, 7) as origin,
    ):
        Processes(daemon.process.pid).pin(cores[-1])
        ends = quiet.connect(QUIET_ADDRESS, 7), lab.internet.accept(origin)
        for name, flood in floods(traffic, rude).items():
            flooding, times = rude.spawn(flood), []
            while not flooding.done():
                times.append(round_trip_ms(*ends))
            flooding.result()
            slowest[name] = statistics.quantiles(times, n=100, method="inclusive")[-1]
    rows = [[name, f"{ms:.1f}"] for name, ms in slowest.items()]
    report.table("A quiet guest's round trip:", ["beside", "99th percentile, ms"], rows)
    figure = "ms of a quiet guest's round trip beside the worst flood, 99th percentile"
    report.under(figure, Spread.of([max(slowest.values())]), 20)


def report_workers(
    lab: Lab, traffic: Traffic, report: Report, cores: Sequence[int], rounds: int, seconds: float
) -> None:
    job = Job(ADDRESS, 443, client_hello(INSPECTED))

    def per_second(guests: list[Namespace]) -> float:
        runs = [each.spawn(traffic.run, each, "greet", [job], seconds, 8) for each in guests]
        return sum(run.result().finished / run.result().seconds for run in runs)

    with running_on(cores), host(lab, 4, 1) as (_, few), host(lab, 4, 2) as (_, more):
        turns = {"1": functools.partial(per_second, few), "2": functools.partial(per_second, more)}
        rates = in_turns(turns, rounds)
    rows = [[name, f"{Spread.of(values):,.0f}"] for name, values in rates.items()]
    report.table("Inspected hellos that four guests get answered:", ["workers", "a second"], rows)
    figure = "inspected handshakes a second with two workers, of those with one"
    report.at_least(figure, ratio(rates["2"], rates["1"]), 1.5)
