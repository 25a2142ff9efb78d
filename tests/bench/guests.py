"""The figure `guests`: many guests, each with its own file, which includes one long list."""

import contextlib
import select
import socket
import time
from dataclasses import dataclass

from lab import POSTERN, Box, Daemon, Lab, Namespace
from lab.postern import READY
from lab.wait import PATIENCE_S

from .measure import MIB, Processes, Spread
from .peers import CONTROL, CONTROL_ADDRESS, DENIED, allowlist
from .report import Report
from .traffic import client_hello

GUESTS, RULES = 300, 10_000
POLL_S = 0.005


@dataclass(frozen=True)
class Host:
    ready_s: float
    mib: float
    cut_s: float
    newcomer_ms: float


def add_guests(box: Box) -> Namespace:
    """Returns the last, which postern comes to last. The links of the others lead nowhere."""
    policies = box.dir / "policies"
    policies.mkdir()
    (box.dir / "list.yaml").write_text("allow:\n" + "".join(f"- {n}\n" for n in allowlist(RULES)))
    guest = box.cleanup.enter_context(contextlib.closing(Namespace()))
    commands = []
    for n in range(GUESTS):
        own = (
            f"include: [../list.yaml]\nallow: [guest{n}.example.com, 'udp://198.51.100.0/24:123']\n"
        )
        (policies / f"tap{n}.yaml").write_text(own)
        commands += [
            f"link add tap{n} type veth peer name eth{n} netns {guest.path}",
            f"address add 172.16.{n // 64}.{n % 64 * 4 + 1}/30 dev tap{n}",
            f"link set tap{n} up",
        ]
    box.sysctl("net.ipv4.ip_forward", 1)
    box.ip(*commands)
    network, first = f"172.16.{n // 64}.", n % 64 * 4
    guest.ip(
        f"link set eth{n} up",
        f"address add {network}{first + 2}/30 dev eth{n}",
        f"route add default via {network}{first + 1}",
    )
    return guest


def seconds_until_ready(daemon: Daemon, started: float) -> float:
    while READY not in daemon.stderr():
        if daemon.process.poll() is not None or time.monotonic() > started + PATIENCE_S:
            raise AssertionError(f"postern is not ready:\n{daemon.stderr()}")
        time.sleep(POLL_S)
    return time.monotonic() - started


def open_stream(box: Box, guest: Namespace) -> tuple[socket.socket, socket.socket]:
    """The client's end and the origin's. The denied hello, which is sent first, never arrives."""
    with box.internet.listen(CONTROL_ADDRESS, 443) as origin:
        with guest.connect(CONTROL_ADDRESS, 443) as denied, contextlib.suppress(ConnectionError):
            denied.sendall(client_hello(DENIED))
            denied.recv(1)
        client = guest.connect(CONTROL_ADDRESS, 443)
        client.sendall(hello := client_hello(CONTROL))
        arrival = box.internet.accept(origin)
    if arrival.recv(4096) != hello:
        raise AssertionError("postern does not enforce the included list")
    return client, arrival


def cpu_ms_for_newcomer(box: Box, daemon: Daemon) -> float:
    processes = Processes(daemon.process.pid)
    before = processes.cpu_s()
    box.ip("link add tapnew type veth peer name new", "address add 172.18.0.1/30 dev tapnew")
    time.sleep(0.3)
    daemon.audit.wait(action="add", sandbox="tapnew")
    return (processes.cpu_s() - before) * 1e3


def measure(lab: Lab) -> Host:
    with contextlib.closing(lab.box(ipv6=False)) as box:
        guest = add_guests(box)
        started = time.monotonic()
        daemon = box.daemon(
            "--interface", "tap*", "--policy-dir", box.dir / "policies", ready=False
        )
        ready_s = seconds_until_ready(daemon, started)
        _, arrival = open_stream(box, guest)
        daemon.audit.wait_many(GUESTS, action="add")
        mib = Processes(daemon.process.pid).proportional_bytes() / MIB
        newcomer_ms = cpu_ms_for_newcomer(box, daemon)

        started = time.monotonic()
        kill = box.popen([POSTERN, "kill", "--state-dir", daemon.state_dir])
        is_cut = select.select([arrival], [], [], PATIENCE_S)[0]
        cut_s = time.monotonic() - started
        if not is_cut or kill.wait(PATIENCE_S) != 0:
            raise AssertionError(f"the kill did not cut the stream:\n{daemon.stderr()}")
        return Host(ready_s, mib, cut_s, newcomer_ms)


def report_guests(lab: Lab, report: Report, rounds: int) -> None:
    hosts = [measure(lab) for _ in range(rounds)]
    ready, cut = Spread.of(h.ready_s for h in hosts), Spread.of(h.cut_s for h in hosts)
    mib, newcomer = Spread.of(h.mib for h in hosts), Spread.of(h.newcomer_ms for h in hosts)
    report.table(
        f"{GUESTS} guests that include one list of {RULES:,} rules:",
        ["s until ready", "PSS MiB", "s from `kill` to the cut", "CPU ms for one more"],
        [[f"{ready:.2f}", f"{mib:.1f}", f"{cut:.3f}", f"{newcomer:.0f}"]],
    )
    report.at_most(f"seconds until {GUESTS} guests are served", ready, 2)
    report.under(f"MiB with {GUESTS} guests", mib, 100)
    report.at_most(f"seconds from `kill` to the cut, with {GUESTS} guests", cut, 0.1)
