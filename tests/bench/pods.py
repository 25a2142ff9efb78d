"""The figure `pods`: what a gate costs."""

import contextlib
import functools
import time
from collections.abc import Sequence

from lab import Lab, Namespace
from lab.node import Node, Pod
from lab.postern import Daemon, Files

from .measure import KIB, MIB, Processes, Spread, in_turns, ratio
from .peers import ADDRESS, HOST
from .report import Report
from .traffic import Job, Traffic, client_hello, use_reno

PODS, FEW = 250, 25
SAMPLES = 10  # The additions that are timed, up to each of those two.
POLICY = f"version: 1\nallow: [{HOST}]\n"


def add_ms(node: Node) -> float:
    pod, began = Pod(node, "agents"), time.perf_counter()
    if "code" in (result := pod.cni("ADD")):
        raise AssertionError(result)
    return (time.perf_counter() - began) * 1e3


def measure_growth(lab: Lab, report: Report) -> None:
    with contextlib.closing(lab.box(ipv6=False)) as box:
        node = Node(box, families="4")
        node.write("agents", POLICY)
        pid = node.daemon().process.pid
        times = [add_ms(node) for _ in range(FEW)]
        before = Processes(pid).anonymous_bytes()
        times += [add_ms(node) for _ in range(PODS - FEW)]
        kib = (Processes(pid).anonymous_bytes() - before) / KIB / (PODS - FEW)
    early, late = times[FEW - SAMPLES : FEW], times[-SAMPLES:]
    rows = [[f"{FEW}th", f"{Spread.of(early):.1f}"], [f"{PODS}th", f"{Spread.of(late):.1f}"]]
    report.table("The plugin's ADD:", ["pod", "ms"], rows)
    report.under(f"ms to add the {FEW}th pod", Spread.of(early), 100)
    report.under(f"ms to add the {PODS}th pod", Spread.of(late), 100)
    report.under("KiB of postern's memory for each idle pod", Spread.of([kib]), 150)


def report_pods(
    lab: Lab, traffic: Traffic, report: Report, cores: Sequence[int], rounds: int, seconds: float
) -> None:
    measure_growth(lab, report)
    job = Job(ADDRESS, 443, client_hello(HOST), down_bytes=64 * MIB)

    def gbits(pod: Namespace) -> float:
        done = traffic.run(pod, "exchange", [job], seconds, 1)
        return done.finished * job.down_bytes * 8e-9 / done.seconds

    with contextlib.closing(lab.box(ipv6=False)) as box:
        node = Node(box, families="4")
        node.write("agents", POLICY)
        daemon = node.daemon()
        pods = {"gate": node.pod("agents"), "sidecar": node.pod("other")}
        for pod in pods.values():
            use_reno(pod)
        sidecar = Daemon(pods["sidecar"], Files(("--all",), POLICY, "root"))
        for each in daemon, sidecar:
            Processes(each.process.pid).pin(cores[-1])
        rates = in_turns({n: functools.partial(gbits, pod) for n, pod in pods.items()}, rounds)
    rows = [[name, f"{Spread.of(values):.1f}"] for name, values in rates.items()]
    report.table("A pod's download:", ["through", "Gbit/s"], rows)
    share = ratio(rates["gate"], rates["sidecar"])
    report.at_least("a pod's download speed through its gate, of a sidecar's", share, 0.9)
