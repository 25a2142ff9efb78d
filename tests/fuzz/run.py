"""Runs the fuzz targets, all at once: for some seconds, or else briefly and from a fixed seed."""

import argparse
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from seeds import SEEDS, WORDS

SMOKE_RUNS, SLOW_SMOKE_RUNS = 10000, {"tls": 500, "relay": 3000}
MAX_BYTES = 4096
# For speed. Replaying an input that failed shows where its memory came from.
ASAN_OPTIONS = "malloc_context_size=0:quarantine_size_mb=16"


def prepare(home: Path, target: str) -> list[str]:
    """Writes the seeds and the dictionary, and returns the arguments that name them."""
    seeds = home / "seeds"
    shutil.rmtree(seeds, ignore_errors=True)
    seeds.mkdir(parents=True)
    for name, data in SEEDS[target].items():
        (seeds / name).write_bytes(data)
    if target == "hello" and "POSTERN_HELLOS" in os.environ:
        for captured in Path(os.environ["POSTERN_HELLOS"]).glob("*.bin"):
            (seeds / captured.name).write_bytes(captured.read_bytes())
    words = home / "words"
    escaped = ("".join(f"\\x{byte:02x}" for byte in word) for word in WORDS[target])
    words.write_text("".join(f'"{word}"\n' for word in escaped))
    return [f"-dict={words}", str(seeds)]


def fuzz(build: Path, target: str, seconds: int | None) -> bool:
    home = build / "runs" / target
    arguments = prepare(home, target)
    if seconds:
        (home / "corpus").mkdir(exist_ok=True)
        arguments = [f"-max_total_time={seconds}", str(home / "corpus"), *arguments]
    else:
        arguments = [
            "-seed=1",
            f"-runs={SLOW_SMOKE_RUNS.get(target, SMOKE_RUNS)}",
            "-reload=0",
            *arguments,
        ]
    limits = [f"-max_len={MAX_BYTES}", "-timeout=60", f"-artifact_prefix={home}/"]
    with (home / "log").open("w") as log:
        process = subprocess.Popen([build / f"fuzz_{target}", *limits, *arguments], stderr=log)
    _, status, usage = os.wait4(process.pid, 0)

    text = (home / "log").read_text(errors="backslashreplace")
    done = re.search(r"^#(\d+)\s+DONE\s+cov: (\d+)", text, re.MULTILINE)
    if status != 0 or not done:
        print(f"{target} failed:", *text.splitlines()[-80:], sep="\n", flush=True)
        return False
    cpu = usage.ru_utime + usage.ru_stime
    print(f"{target:8} {done[1]:>9} runs {done[2]:>6} edges {cpu:6.1f} s of CPU", flush=True)
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("targets", nargs="+", choices=SEEDS)
    parser.add_argument("--seconds", type=int)
    options = parser.parse_args()
    os.environ.setdefault("ASAN_OPTIONS", ASAN_OPTIONS)
    with ThreadPoolExecutor(len(options.targets)) as pool:
        runs = [pool.submit(fuzz, options.build, each, options.seconds) for each in options.targets]
    return 0 if all(run.result() for run in runs) else 1


if __name__ == "__main__":
    sys.exit(main())
