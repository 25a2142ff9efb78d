"""`make bench`: postern beside HAProxy, nginx, Squid and dnsmasq. See README.md here."""

import argparse
import contextlib
import subprocess
import sys
from collections.abc import Callable, Collection, Iterator

from lab import Lab, seal

from .figures import FIGURES, RELAYS, Bench
from .measure import find
from .peers import ADDRESS, PROXIED, Contender, Peers
from .profile import keep_symbols, recording
from .report import Report
from .traffic import Traffic, raise_descriptor_limit

PEERS = ["direct", *RELAYS, "dnsmasq"]
VERSION_FLAGS = {"haproxy": "-v", "nginx": "-v", "squid": "-v", "dnsmasq": "--version"}
PROFILED = ["upload", "download", "connections", "trips", "dns", "rules", "proxy", "idle"]
SPARE_CONNECTIONS = 200  # For the work beside the idle ones.
SPARE_DESCRIPTORS = 1100  # postern keeps 1,024 for itself.


def some_of(known: Collection[str]) -> Callable[[str], list[str]]:
    def names(text: str) -> list[str]:
        if unknown := set(text.split(",")) - {*known, "postern"}:
            raise argparse.ArgumentTypeError(f"{unknown.pop()!r} is none of {','.join(known)}")
        return text.split(",")

    return names


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", type=some_of(FIGURES), default=list(FIGURES), help=",".join(FIGURES))
    add(
        "--peers",
        type=some_of(PEERS),
        default=PEERS,
        help=f"{','.join(PEERS)}; postern always runs",
    )
    add("--rounds", type=int, default=11, help="turns of each contender")
    add("--seconds", type=float, default=0.6, help="length of a turn")
    add("--idle", type=int, default=9000, help="idle connections, if descriptors allow")
    add("--perf", metavar="FILE", help="record postern's worker with perf, during one figure")
    add("--publish", action="store_true", help="write the results into docs/performance.md")
    settings = parser.parse_args()
    if "postern" in settings.only:
        parser.error("postern is not a figure")
    if settings.rounds < 1 or settings.seconds <= 0 or settings.idle < 10:
        parser.error("the least is 1 round, more than 0 seconds and 10 idle connections")
    if settings.perf and (len(settings.only) != 1 or settings.only[0] not in PROFILED):
        parser.error(f"--perf needs --only with one of {','.join(PROFILED)}")
    return settings


def version(peer: str) -> str:
    text = subprocess.check_output([peer, VERSION_FLAGS[peer]], stderr=subprocess.STDOUT, text=True)
    return peer + " " + find(r"(\d+(\.\d+)+)", text)


def main() -> int:
    settings = parse()
    seal()
    with contextlib.ExitStack() as stack:
        profile = stack.enter_context(open(settings.perf, "wb")) if settings.perf else None
        allowed = (raise_descriptor_limit() - SPARE_DESCRIPTORS) // 2 - SPARE_CONNECTIONS
        idle = min(settings.idle, allowed)
        versions = [version(peer) for peer in settings.peers if peer in VERSION_FLAGS]
        turns = f"{settings.rounds} rounds of {settings.seconds:g} s"
        report = Report("bench", "performance.svg", ", ".join([turns, *versions]) + ".")
        lab = Lab()
        lab.tap.mute()
        if profile:
            keep_symbols()
        peers = Peers(lab, idle + SPARE_CONNECTIONS)
        profiled = {"rules": "postern-large", "proxy": PROXIED}.get(settings.only[0], "postern")

        @contextlib.contextmanager
        def start(name: str) -> Iterator[Contender]:
            with peers.start(name) as one, contextlib.ExitStack() as watchers:
                if profile and one.daemon and name == profiled:
                    watchers.enter_context(recording(one.box, one.daemon, profile))
                yield one

        traffic = Traffic(lab, ADDRESS, range(443, 444))
        bench = Bench(
            lab,
            traffic,
            report,
            start,
            settings.peers,
            peers.cores,
            settings.rounds,
            settings.seconds,
            idle,
        )
        for figure in settings.only:
            FIGURES[figure](bench)
    return report.finish(settings.publish)


if __name__ == "__main__":
    sys.exit(main())
