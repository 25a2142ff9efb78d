"""`make soak`: mixed connections, with reloads, restarts and worker kills. See README.md here."""

import argparse
import contextlib
import ctypes
import json
import math
import os
import random
import socket
import stat
import sys
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lab import USER, Box, Lab, seal, wait_for
from lab.topology import OTHER_USER

from .measure import KIB, MIB, Processes, machine
from .soak_ledger import Ledger
from .soak_load import Batch, Load, ask_questions, resolves
from .traffic import PARALLEL, forget_closed_connections, raise_descriptor_limit

MIN_BATCHES = 20
KILLS = 40  # At most.
CALM_SHARE = 0.3  # The end of the run, without kills or restarts. Its first third warms up.
# The caches fill, and the heap fragments. In a full run this is 10 bytes a connection, which is
# less than the smallest allocation.
GROWTH_BYTES = 2 * MIB
STOCK_SOCKETS = 256  # The most that daemon/sys/egress.c keeps ready.
PIDFD_GETFD = 438
GUEST_AGENT = Path("/dev/virtio-ports/org.qemu.guest_agent.0")


@dataclass(frozen=True)
class Usage:
    descriptors: int
    memory_bytes: int

    def __str__(self) -> str:
        return f"{self.descriptors} descriptors and {self.memory_bytes // KIB:,} KiB"


def unused_sockets(pid: int) -> int:
    """Those that never had a port. /proc cannot tell them from ones that were reset."""
    unused, process = 0, os.pidfd_open(pid)
    for fd in os.listdir(f"/proc/{pid}/fd"):
        copy = ctypes.CDLL(None).syscall(PIDFD_GETFD, process, int(fd), 0)
        if not stat.S_ISSOCK(os.fstat(copy).st_mode):
            os.close(copy)
            continue
        with socket.socket(fileno=copy) as each:
            unused += each.family in (socket.AF_INET, socket.AF_INET6) and not each.getsockname()[1]
    os.close(process)
    return unused


class Soak:
    def __init__(self, lab: Lab, box: Box, size: int) -> None:
        self.box, self.load = box, Load(lab, size)
        selectors = "--match-user", USER, "--all", "--workers=2"
        self.inside = box.daemon(*selectors, policy=self.load.policy(0))
        forget_closed_connections(box)
        self.ledger = Ledger(lab, box, self.load, self.inside.audit.path)
        self.counts: Counter[str] = Counter()
        self._random = random.Random(2)

    def control(self, *arguments: str) -> str:
        command = *arguments, "--state-dir", self.inside.state_dir
        return str(self.box.postern(*command, check=True).stdout)

    def status(self) -> Any:
        return json.loads(
            self.box.postern("status", "--json", "--state-dir", self.inside.state_dir).stdout
        )

    def run(self, batch: Batch, kill: bool, restart: bool) -> None:
        """Only a kill excuses an allowed connection that is cut: a reload or a restart does not."""
        load, inside, log = self.load, self.inside, self.load.traffic.log
        resolves(inside, batch.host("tcp"))  # A `tcp://` wildcard covers only what was looked up.
        jobs, start = load.jobs(batch), log.stat().st_size
        replay = self.box.spawn(
            load.traffic.run, self.box, "replay", jobs, len(jobs), PARALLEL, OTHER_USER
        )
        inspected = self.box.spawn(load.inspected, inside, batch)
        questions = self.box.spawn(ask_questions, inside, batch)

        midway = start + self._random.uniform(0, 0.5) * len(jobs) * len(f"{batch.address}:10000\n")
        wait_for(lambda: log.stat().st_size > midway or replay.done(), "the batch to be under way")
        if kill:
            inside.kill_worker(self._random.choice(self.status()["sandboxes"])["worker_pid"])
            resolves(inside, batch.host("tcp"))
            self.counts["kills"] += 1
        inside.policy.write_text(load.policy(batch.number + 1))
        change = "restart" if restart else "reload"
        self.control(change)
        self.counts[f"{change}s"] += 1

        questions.result()
        self.judge(batch, replay.result().cut_ports | inspected.result(), kill)

    def judge(self, batch: Batch, cut: set[int], kill: bool) -> None:
        ports = self.load.ports
        if self.load.traffic.origin.poll() is not None:
            raise AssertionError("the origin has ended")
        if passed := set(ports["denied"]) - cut:
            raise AssertionError(f"denied connections completed, to ports {sorted(passed)}")
        for kind in (kind for kind in ports if kind != "denied"):
            lost = cut.intersection(ports[kind])
            if lost and not kill:
                raise AssertionError(f"{kind} was cut unprovoked: {batch.address} {sorted(lost)}")
            self.counts[f"{kind} completed"] += len(ports[kind]) - len(lost)
            self.counts["cut after a kill"] += len(lost)
        self.counts["denied"] += len(ports["denied"])
        self.ledger.settle([f"{batch.host('http')}:{p}" for p in ports["http"] if p not in cut])

    def usage(self) -> Usage:
        """Of all of postern's processes, once the last connections have been closed."""
        wait_for(lambda: not self.status()["draining"], "the earlier workers to end")
        processes = Processes(self.inside.process.pid)
        sockets = ["ss", "-Htp", "state", "connected"]
        wait_for(lambda: "postern" not in self.box.run(sockets, check=True).stdout, "an end to all")
        stock = sum(min(unused_sockets(pid), STOCK_SOCKETS) for pid in self.inside.workers())
        return Usage(len(processes.descriptors()) - stock, processes.anonymous_bytes())


def soak(lab: Lab, box: Box, connections: int, size: int) -> None:
    batches, began = math.ceil(connections / size), time.monotonic()
    calm = round(batches * CALM_SHARE)
    kills = range(1, batches - calm, max(2, math.ceil((batches - calm) / KILLS)))
    run = Soak(lab, box, size)

    def run_batches(first: int, end: int) -> None:
        for number in range(first, end):
            run.run(Batch(number), number in kills, number < batches - calm and number % 3 == 0)
            if (number + 1) % (batches // 10) == 0:
                print(f"{(number + 1) * size:,} in {time.monotonic() - began:.0f} s", flush=True)

    warm = batches - calm * 2 // 3
    run_batches(0, warm)
    before = run.usage()
    run_batches(warm, batches)
    after = run.usage()
    run.inside.stop()  # Fails if the worker was replaced since the last kill.
    ledger = run.ledger
    ledger.settle([])

    print("\n" + "\n".join(f"{count:>11,} {what}" for what, count in sorted(run.counts.items())))
    for event, count in ledger.matched.items():
        print(f"{count:>11,} {event} records matched, and {ledger.unused(event):,} left over")
    print(f"{ledger.denials:>11,} denials logged, with those of DNS")
    print(f"{ledger.records:>11,} records, and {ledger.torn} torn\n\n{ledger.verify()}")
    print(f"Over the last {(batches - warm) * size:,} connections: from {before} to {after}.")
    if after.descriptors > before.descriptors:
        raise AssertionError("descriptors did not end flat")
    if after.memory_bytes > before.memory_bytes + GROWTH_BYTES:
        raise AssertionError("memory did not end flat")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--connections", type=int, default=100_000)
    parser.add_argument(
        "--batch", type=int, default=400, choices=range(200, 4001, 100), metavar="N"
    )
    settings = parser.parse_args()
    if settings.connections < MIN_BATCHES * settings.batch:
        parser.error(f"the least is {MIN_BATCHES} batches")
    if not GUEST_AGENT.exists():
        parser.error("this runs only in a QEMU guest, which `make soak` starts")
    seal()
    raise_descriptor_limit()
    print(machine(), flush=True)
    lab = Lab()
    lab.tap.mute()
    with contextlib.closing(lab.box(ipv6=False)) as box:
        soak(lab, box, settings.connections, settings.batch)
    print("The soak passed.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
