"""The figures of `make bench`, one function each, with their targets."""

import contextlib
import functools
import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from lab import DNS4, POSTERN, USER, Box, Lab
from lab.box import reset_homes
from lab.topology import home

from .guests import report_guests
from .measure import KIB, MIB, Spread, in_turns, ratio
from .neighbours import report_floods, report_workers
from .peers import ADDRESS, FEW_RULES, HOST, MANY_RULES, PROXIED, PROXY_CLIENT, Contender
from .pods import report_pods
from .report import Report
from .tools import report_tools
from .traffic import PARALLEL, Job, Traffic, client_hello, dns_query, forget_closed_connections

T = TypeVar("T")
RELAYS = ["haproxy", "nginx", "squid"]
BULK_BYTES = 64 * MIB
WARM_UP_S = 0.1
FRESH_ROUNDS = 3  # At most, for the figures that start a new process for each turn.
GROWTH_NOISE = 0.1  # Linear growth would miss a target of exactly 1 in every other run.
ONE_RULE = "add table inet t; add chain inet t c; add rule inet t c tcp dport 443 accept"


@dataclass(frozen=True)
class Rate:
    per_second: float
    cpu_us: float  # The contender's, for each operation.


@dataclass(frozen=True)
class Idle:
    open_us: float  # This and the next are for each connection.
    kib: float
    pipes: int
    beside: Rate


@dataclass
class Bench:
    lab: Lab
    traffic: Traffic
    report: Report
    start: Callable[[str], AbstractContextManager[Contender]]
    peers: Sequence[str]
    cores: Sequence[int]
    rounds: int
    seconds: float
    idle: int

    def chosen(self, *names: str) -> list[str]:
        always = "postern", PROXY_CLIENT
        return [name for name in names if name in self.peers or name.startswith(always)]

    def rate(self, one: Contender, mode: str, job: Job, parallel: int = PARALLEL) -> Rate:
        cpu_s = one.cpu_s()
        done = self.traffic.run(one.box, mode, [one.aim(job)], self.seconds, parallel)
        return Rate(done.finished / done.seconds, (one.cpu_s() - cpu_s) / done.finished * 1e6)

    def rates(
        self, names: Sequence[str], mode: str, job: Job, parallel: int = PARALLEL
    ) -> dict[str, list[Rate]]:
        def turn(one: Contender) -> Rate:
            one.clean()
            return self.rate(one, mode, job, parallel)

        with contextlib.ExitStack() as stack:
            running = {name: stack.enter_context(self.start(name)) for name in self.chosen(*names)}
            for one in running.values():
                forget_closed_connections(one.box)
                self.traffic.run(one.box, mode, [one.aim(job)], WARM_UP_S, parallel)
            turns = {name: functools.partial(turn, one) for name, one in running.items()}
            results = in_turns(turns, self.rounds)
        return results

    def afresh(self, name: str, measure: Callable[[Contender], T]) -> Callable[[], T]:
        """For memory: a process that has grown already would hide the growth."""

        def turn() -> T:
            with self.start(name) as one:
                return measure(one)

        return turn


def tls(up_bytes: int = 1, down_bytes: int = 1) -> Job:
    return Job(ADDRESS, 443, client_hello(HOST), up_bytes, down_bytes)


def column(results: Mapping[str, list[T]], read: Callable[[T], float]) -> dict[str, list[float]]:
    return {name: [read(sample) for sample in samples] for name, samples in results.items()}


def spreads(values: Mapping[str, list[float]]) -> dict[str, Spread]:
    return {name: Spread.of(samples) for name, samples in values.items()}


def ranked(values: Mapping[str, list[float]]) -> list[str]:
    """The relays among them, lowest first."""
    return sorted(set(values) & set(RELAYS), key=lambda name: Spread.of(values[name]).median)


def show_rates(
    bench: Bench, caption: str, unit: str, results: Mapping[str, list[Rate]]
) -> dict[str, list[float]]:
    values = column(results, lambda rate: rate.per_second)
    rates, cpu = spreads(values), spreads(column(results, lambda rate: rate.cpu_us))
    rows = [[n, f"{rates[n]:,.0f}", f"{cpu[n]:.1f}" if cpu[n].high else ""] for n in results]
    bench.report.table(f"{caption}:", ["through", f"{unit}/s", "CPU µs each"], rows)
    bench.report.panel(f"{caption}, per second", rates, ",.0f")
    return values


def bulk(bench: Bench, direction: str, job: Job) -> None:
    results = bench.rates(["direct", *RELAYS, "postern"], "exchange", job, parallel=1)
    speed = column(results, lambda rate: rate.per_second * BULK_BYTES * 8 / 1e9)
    cost = column(results, lambda rate: rate.cpu_us / 1e3 / (BULK_BYTES / 1e9))
    cost.pop("direct", None)
    speeds, costs = spreads(speed), spreads(cost)
    rows = [[n, f"{speeds[n]:.1f}", f"{costs[n]:.0f}" if n in costs else ""] for n in results]
    bench.report.table(f"Bulk {direction}:", ["through", "Gbit/s", "CPU ms/GB"], rows)
    bench.report.panel(f"Bulk {direction}, Gbit/s", speeds, ".1f")
    bench.report.panel(f"Bulk {direction}, CPU ms per GB (less is better)", costs, ".0f")
    for best in ranked(speed)[-1:]:
        bench.report.at_least(
            f"{direction} speed, of {best}'s", ratio(speed["postern"], speed[best]), 1
        )
    for best in ranked(cost)[:1]:
        bench.report.at_most(
            f"{direction} CPU per GB, of {best}'s", ratio(cost["postern"], cost[best]), 1
        )


def against_relays(bench: Bench, caption: str, unit: str, results: dict[str, list[Rate]]) -> None:
    rates = show_rates(bench, caption, unit, results)
    for best in ranked(rates)[-1:]:
        share = ratio(rates["postern"], rates[best])
        bench.report.at_least(f"{unit} a second, of {best}'s", share, 1)


def connections(bench: Bench) -> None:
    def burst(one: Contender) -> Rate:
        bench.traffic.run(one.box, "connect", [tls()], WARM_UP_S)
        return bench.rate(one, "connect", tls())

    turns = {n: bench.afresh(n, burst) for n in bench.chosen("direct", *RELAYS, "postern")}
    against_relays(bench, "New connections", "connections", in_turns(turns, bench.rounds))


def trips(bench: Bench) -> None:
    results = bench.rates(["direct", *RELAYS, "postern"], "exchange", tls())
    against_relays(bench, "1-byte round trips", "round trips", results)


def sustained(bench: Bench) -> None:
    """A hundred turns each, which is a minute with the default settings."""
    with bench.start("postern") as kept, bench.start("postern") as forgetful:
        forget_closed_connections(forgetful.box)
        both = {"postern, with TIME_WAIT": kept, "postern, without": forgetful}
        turns = {n: functools.partial(bench.rate, one, "connect", tls()) for n, one in both.items()}
        results = in_turns(turns, 100)
    seconds = f"{100 * bench.seconds:g} s"
    rates = show_rates(bench, f"Connections for {seconds}", "connections", results)
    with_it, without = (sum(each) for each in rates.values())
    figure = f"connections in {seconds} with TIME_WAIT, of those without"
    bench.report.at_least(figure, Spread.of([with_it / without]), 0.9)


def dns(bench: Bench) -> None:
    results = bench.rates(["dnsmasq", "postern"], "ask", Job(DNS4, 53, dns_query(HOST)))
    rates = show_rates(bench, "Cached DNS answers", "answers", results)
    if "dnsmasq" in rates:
        share = ratio(rates["postern"], rates["dnsmasq"])
        bench.report.at_least("cached DNS answers a second, of dnsmasq's", share, 0.9)


def rules(bench: Bench) -> None:
    results = bench.rates(["postern", "postern-large"], "connect", tls())
    caption = f"Connections with {FEW_RULES} and {MANY_RULES:,} rules"
    rates = show_rates(bench, caption, "connections", results)
    share = ratio(rates["postern-large"], rates["postern"])
    figure = f"connections a second with {MANY_RULES:,} rules, of those with {FEW_RULES}"
    bench.report.at_least(figure, share, 0.95)


def proxy(bench: Bench) -> None:
    blocks = f"blocks of {BULK_BYTES // MIB} MiB"
    for caption, unit, mode, job, parallel in (
        ("Upload", blocks, "exchange", tls(up_bytes=BULK_BYTES), 1),
        ("Download", blocks, "exchange", tls(down_bytes=BULK_BYTES), 1),
        ("Connection", "connections", "connect", tls(), PARALLEL),
    ):
        results = bench.rates([PROXY_CLIENT, PROXIED], mode, job, parallel)
        rates = show_rates(bench, f"{caption}s through a company's Squid", unit, results)
        share = ratio(rates[PROXIED], rates[PROXY_CLIENT])
        figure = f"{caption.lower()} rate through Squid, of its own client's"
        bench.report.at_least(figure, share, 0.9)


def fill(directory: Path) -> None:
    """100,000 files, a hundred in each directory, two levels deep."""
    for leaf in range(1000):
        path = directory / f"d{leaf // 50}" / f"d{leaf % 50}"
        path.mkdir(parents=True)
        for number in range(100):
            (path / f"f{number}").touch()


def furnish_home(box: Box) -> Path:
    """A developer's home, with the usual keys and caches. Returns the repository in it."""
    project = home(USER) / "project"
    fill(home(USER) / "files")
    fill(project)
    script = f"""cd {home(USER)}; mkdir -p .ssh .aws .cache .npm .cargo/registry go/pkg .config/gh
        touch .ssh/config .ssh/known_hosts .ssh/id_ed25519 .gitconfig .npmrc .bash_history
        cd project; git init -q; git add -A; git -c gc.auto=0 commit -qm files
        chown -R {USER}: {home(USER)}"""
    box.run(["sh", "-ec", script], check=True, timeout=600)
    return project


def start(bench: Bench) -> None:
    commands = {"unshare, nft": f"unshare -Urnmpf nft '{ONE_RULE}'"}
    commands["postern run"] = f"{POSTERN} run -- true"
    with contextlib.closing(bench.lab.box()) as box:
        box.cleanup.callback(reset_homes)
        project = furnish_home(box)

        def median_ms(command: str) -> float:
            runs, path = max(2, round(10 * bench.seconds)), box.dir / "times.json"
            timer = ["hyperfine", "-N", "--warmup=1", f"--runs={runs}", f"--export-json={path}"]
            box.run([*timer, command], user=USER, cwd=project, check=True, timeout=600)
            return float(json.loads(path.read_text())["results"][0]["median"]) * 1e3

        turns = {name: functools.partial(median_ms, line) for name, line in commands.items()}
        times = in_turns(turns, bench.rounds)
    rows = [[name, f"{ms:.1f}"] for name, ms in spreads(times).items()]
    bench.report.table("From start to exit:", ["command", "ms"], rows)
    bench.report.panel("From start to exit, ms (less is better)", spreads(times), ".1f")
    share = ratio(times["postern run"], times["unshare, nft"])
    bench.report.at_most("time of `postern run -- true`, of `unshare` and `nft`", share, 4)


def rest(bench: Bench) -> None:
    def pss_mib(one: Contender) -> float:
        assert one.processes
        return one.processes.proportional_bytes() / MIB

    turns = {name: bench.afresh(name, pss_mib) for name in bench.chosen(*RELAYS, "postern")}
    sizes = in_turns(turns, min(bench.rounds, FRESH_ROUNDS))
    rows = [[name, f"{mib:.1f}"] for name, mib in spreads(sizes).items()]
    bench.report.table("Memory at rest, of all processes:", ["program", "PSS MiB"], rows)
    bench.report.panel("Memory at rest, MiB (less is better)", spreads(sizes), ".1f")
    if "haproxy" in sizes:
        share = ratio(sizes["postern"], sizes["haproxy"])
        bench.report.under("memory at rest, of haproxy's", share, 1)


def hold(bench: Bench, count: int, one: Contender) -> Idle:
    assert one.processes
    forget_closed_connections(one.box)
    with bench.traffic.holding(one.box, tls(), PARALLEL):  # What only the first ones cost.
        memory, pipes = one.processes.anonymous_bytes(), one.processes.pipes()
        with bench.traffic.holding(one.box, tls(), count) as opened:
            kib = (one.processes.anonymous_bytes() - memory) / KIB / count
            held = one.processes.pipes() - pipes
            return Idle(opened.seconds / count * 1e6, kib, held, bench.rate(one, "connect", tls()))


def idle(bench: Bench) -> None:
    few, many = bench.idle // 10, bench.idle
    names = bench.chosen(*RELAYS, "postern")
    turns = {
        f"{name}, {count:,}": bench.afresh(name, functools.partial(hold, bench, count))
        for name in names
        for count in (few, many)
    }
    results = in_turns(turns, min(bench.rounds, FRESH_ROUNDS))
    opening, kib = column(results, lambda s: s.open_us), column(results, lambda s: s.kib)
    pipes, beside = (
        column(results, lambda s: s.pipes),
        column(results, lambda s: s.beside.per_second),
    )
    columns = {
        "µs to open each": (opening, ".0f"),
        "KiB each": (kib, ".2f"),
        "pipes held": (pipes, ".0f"),
        "connections/s beside them": (beside, ",.0f"),
        "CPU µs each": (column(results, lambda s: s.beside.cpu_us), ".0f"),
    }
    rows = [[n, *(format(Spread.of(v[n]), spec) for v, spec in columns.values())] for n in results]
    report, small, large = bench.report, f"postern, {few:,}", f"postern, {many:,}"
    report.table("Idle connections:", ["through, how many", *columns], rows)
    bars = {name: Spread.of(kib[f"{name}, {many:,}"]) for name in names}
    report.panel("KiB per idle connection (less is better)", bars, ".2f")
    report.at_most("KiB per idle connection", bars["postern"], 1.5)
    report.at_most("pipes that idle connections hold", Spread.of(pipes[large]), 0)
    growth = f"{many:,} idle connections, of that with {few:,}"
    report.at_most(
        f"time to open each of {growth}", ratio(opening[large], opening[small]), 1 + GROWTH_NOISE
    )
    # A few connections can fit into memory that was there already, and so add none at all.
    floor = [max(each, 4 / few) for each in kib[small]]
    report.at_most(f"memory for each of {growth}", ratio(kib[large], floor), 1 + GROWTH_NOISE)
    report.at_least(
        f"connection rate beside {growth}", ratio(beside[large], beside[small]), 1 - GROWTH_NOISE
    )


FIGURES: dict[str, Callable[[Bench], None]] = {
    "upload": lambda bench: bulk(bench, "upload", tls(up_bytes=BULK_BYTES)),
    "download": lambda bench: bulk(bench, "download", tls(down_bytes=BULK_BYTES)),
    "connections": connections,
    "sustained": sustained,
    "trips": trips,
    "dns": dns,
    "rules": rules,
    "proxy": proxy,
    "start": start,
    "rest": rest,
    "idle": idle,
    "guests": lambda bench: report_guests(bench.lab, bench.report, min(bench.rounds, FRESH_ROUNDS)),
    "floods": lambda bench: report_floods(bench.lab, bench.traffic, bench.report, bench.cores),
    "workers": lambda b: report_workers(b.lab, b.traffic, b.report, b.cores, b.rounds, b.seconds),
    "pods": lambda b: report_pods(b.lab, b.traffic, b.report, b.cores, b.rounds, b.seconds),
    "tools": lambda bench: report_tools(bench.lab, bench.report, bench.cores, min(bench.rounds, 5)),
}
