"""The figure `tools`: how long npm and git take under `postern run`."""

import base64
import contextlib
import functools
import hashlib
import io
import json
import random
import shutil
import tarfile
import time
from collections.abc import Sequence
from pathlib import Path

from lab import USER, Box, Lab
from lab.topology import home

from .measure import Spread, in_turns, ratio, running_on
from .report import Report

PACKAGES, FILES_EACH, WORDS_EACH = 200, 25, 600
HOST = "git.example.com"
QUIET = "--no-audit --no-fund --no-update-notifier"
COMMANDS = {
    f"`npm ci` of {PACKAGES} packages": f"npm ci --cache out {QUIET}",
    "a 200 MB `git clone`": f"git clone -q https://{HOST}/git/large.git out",
}
RULES = {"relayed": "false", "inspected": "true"}
LARGE_REPOSITORY = """git init -q large && cd large
    for n in $(seq 200); do head -c 1000000 /dev/urandom >$n; done
    git -c core.compression=0 add . && git commit -qm files
    git -c core.compression=0 repack -adq --window=0 && mv .git ../large.git"""


def tarball(name: str) -> bytes:
    words = random.Random(name).choices(dir(json) + dir(tarfile), k=FILES_EACH * WORDS_EACH)
    files = {f"f{n}.js": " ".join(words[n::FILES_EACH]) for n in range(FILES_EACH)}
    files["package.json"] = json.dumps({"name": name, "version": "1.0.0"})
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for path, text in files.items():
            member = tarfile.TarInfo(f"package/{path}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return packed.getvalue()


def write_project(lab: Lab, project: Path) -> None:
    manifest = {"dependencies": {f"p{n}": "1.0.0" for n in range(PACKAGES)}}
    locked: dict[str, object] = {"": manifest}
    for name in manifest["dependencies"]:
        (lab.web.files / f"{name}.tgz").write_bytes(data := tarball(name))
        locked[f"node_modules/{name}"] = {
            "version": "1.0.0",
            "resolved": f"https://{HOST}/files/{name}.tgz",
            "integrity": "sha512-" + base64.b64encode(hashlib.sha512(data).digest()).decode(),
        }
    (project / "package.json").write_text(json.dumps(manifest))
    (project / "package-lock.json").write_text(
        json.dumps({"lockfileVersion": 3, "packages": locked})
    )


def seconds(box: Box, project: Path, command: str, inspect: str | None) -> float:
    for made in "out", "node_modules":
        shutil.rmtree(project / made, ignore_errors=True)
    began = time.perf_counter()
    if inspect:
        policy = f"version: 1\nallow: [{{host: {HOST}, inspect: {inspect}}}]\n"
        box.postern_run(command=command, policy=policy, cwd=project, check=True, timeout=600)
    else:
        box.run(command, user=USER, cwd=project, check=True, timeout=600)
    return time.perf_counter() - began


def report_tools(lab: Lab, report: Report, cores: Sequence[int], rounds: int) -> None:
    rows, project = [], home(USER) / "tools"
    with running_on(cores), contextlib.closing(lab.box()) as box:
        lab.internet.run(LARGE_REPOSITORY, user="git", cwd=lab.git.dir, check=True, timeout=600)
        box.run(["mkdir", project], user=USER, check=True)
        write_project(lab, project)
        for what, command in COMMANDS.items():
            turn = functools.partial(seconds, box, project, command)
            turns = {n: functools.partial(turn, r) for n, r in ({"direct": None} | RULES).items()}
            times = in_turns(turns, rounds)
            rows.append([what, *(f"{Spread.of(values):.2f}" for values in times.values())])
            for name in RULES:
                figure = f"time of {what} under `run`, {name}, of that with no firewall"
                report.at_most(figure, ratio(times[name], times["direct"]), 1.05)
    shutil.rmtree(project)
    report.table("Seconds from start to exit:", ["command", "direct", *RULES], rows)
