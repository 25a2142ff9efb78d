"""What every benchmark needs: runs in turns, their summary, and readings of CPU and memory."""

import contextlib
import os
import platform
import re
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from lab.postern import descendants

T = TypeVar("T")
KIB, MIB = 1 << 10, 1 << 20


def in_turns(contenders: Mapping[str, Callable[[], T]], rounds: int) -> dict[str, list[T]]:
    """Runs each once a round, and starts each round with the next, so that noise hits all."""
    names = list(contenders)
    results: dict[str, list[T]] = {name: [] for name in names}
    for _ in range(rounds):
        for name in names:
            results[name].append(contenders[name]())
        names.append(names.pop(0))
    return results


@dataclass(frozen=True)
class Spread:
    median: float
    low: float
    high: float

    @classmethod
    def of(cls, samples: Iterable[float]) -> "Spread":
        ordered = sorted(samples)
        return cls(statistics.median(ordered), ordered[0], ordered[-1])

    def __format__(self, spec: str) -> str:
        if self.low == self.high:
            return format(self.median, spec)
        return f"{self.median:{spec}} ({self.low:{spec}} to {self.high:{spec}})"


def ratio(ours: Iterable[float], theirs: Iterable[float]) -> Spread:
    """Round by round, so that a slow spell of the machine cancels out."""
    return Spread.of(a / b for a, b in zip(ours, theirs, strict=True))


@contextlib.contextmanager
def running_on(cores: Iterable[int]) -> Iterator[None]:
    """This thread, and what it starts meanwhile."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


class Processes:
    """A process and those of its descendants that exist now."""

    def __init__(self, pid: int) -> None:
        self._pids = [pid, *descendants(pid)]

    def __len__(self) -> int:
        return len(self._pids)

    def pin(self, core: int) -> None:
        for pid in self._pids:
            for thread in os.listdir(f"/proc/{pid}/task"):
                os.sched_setaffinity(int(thread), {core})

    def descriptors(self) -> list[str]:
        """What they have open: "socket:[1]", "pipe:[2]" and so on."""
        targets = []
        for pid in self._pids:
            for link in Path(f"/proc/{pid}/fd").iterdir():
                with contextlib.suppress(FileNotFoundError):
                    targets.append(os.readlink(link))
        return targets

    def pipes(self) -> int:
        return len({target for target in self.descriptors() if target.startswith("pipe:")})

    def cpu_s(self) -> float:
        """User and system time so far, of all threads."""
        # What clock_getcpuclockid(3) returns; /proc counts only in hundredths of a second.
        return sum(time.clock_gettime(~pid << 3 | 2) for pid in self._pids)

    def resident_bytes(self) -> int:
        return self._status_bytes("VmRSS")

    def anonymous_bytes(self) -> int:
        """Heap and stacks, counted page by page: the figures in `status` are approximate."""
        return self._status_bytes("Anonymous", "smaps_rollup")

    def proportional_bytes(self) -> int:
        return self._status_bytes("Pss", "smaps_rollup")

    def added_bytes(self, work: Callable[[], object]) -> int:
        """How far the resident size peaked above its start during the work."""
        for pid in self._pids:
            Path(f"/proc/{pid}/clear_refs").write_text("5")  # Forgets the peak: see proc(5).
        before = self.resident_bytes()
        work()
        return self._status_bytes("VmHWM") - before

    def _status_bytes(self, field: str, file: str = "status") -> int:
        texts = (Path(f"/proc/{pid}/{file}").read_text() for pid in self._pids)
        return sum(int(find(rf"{field}:\s+(\d+) kB", text)) for text in texts) * 1024


def find(pattern: str, text: str) -> str:
    """The pattern's first group. A figure that is missing is an error, never a zero."""
    if not (match := re.search(pattern, text)):
        raise ValueError(f"no {pattern!r} in:\n{text}")
    return match[1]


def machine() -> str:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{len(os.sched_getaffinity(0))} cores of {models[0] if models else platform.machine()}, "
        f"Linux {platform.release()}, load {os.getloadavg()[0]:.1f} at the start"
    )
