"""What `git` and `json` cost, beside a plain `inspect: true`. `make bench-inspect` runs it."""

import contextlib
import functools
import json
import sys
from pathlib import Path

from lab import Daemon, Lab

from .measure import MIB, Processes, Spread, in_turns, ratio
from .report import Report

RATE_TARGET, MEMORY_TARGET_MIB, JUDGING_TARGET_MS = 0.9, 8, 15
PUSH_BYTES, PROMPT_BYTES = 10**9, 10**6
PUSH_ROUNDS, PROMPT_ROUNDS = 9, 41

HOST = "h1.example.com"
TERMS = {
    "inspect": True,
    "git": {"repos": ["app"], "push": ["refs/heads/agent/**"]},
    "json": {"/tools/*/type": ["custom"], "/messages/*/content/*/source/type": ["text"]},
}


def write_push(path: Path) -> Path:
    """postern does not read the pack, so zeros stand for it."""
    command = f"{'0' * 40} {'a' * 40} refs/heads/agent/a\0 report-status"
    with path.open("w") as file:
        file.write(f"{len(command) + 4:04x}{command}0000PACK")
        file.truncate(PUSH_BYTES)
    return path


def write_prompt(path: Path) -> Path:
    """A conversation of some 500 turns, with source code in each."""
    text = 'if (name == "é") {\n    return find(items, 42);\n}\n' * 35
    turn = {"role": "user", "content": [{"type": "text", "text": text}]}
    count = PROMPT_BYTES // len(json.dumps(turn, ensure_ascii=False).encode()) + 1
    path.write_text(json.dumps({"messages": [turn] * count}, ensure_ascii=False))
    return path


def post(inside: Daemon, path: str, body: Path, kind: str) -> float:
    """The seconds from its first byte until the origin has answered its last."""
    report = "%{stderr}%{time_pretransfer} %{time_total}"
    command = ["curl", "-fsS", "--http1.1", "-XPOST", "-HExpect:", f"-HContent-Type: {kind}"]
    command += ["-w", report, "-T", str(body), f"https://{HOST}{path}"]
    done = inside.run(command, check=True, timeout=600)
    if json.loads(done.stdout)["size"] != body.stat().st_size:
        sys.exit(f"{body.name} did not arrive whole")
    start, end = map(float, done.stderr.split())
    return end - start


def measure_bodies(lab: Lab, report: Report) -> None:
    lab.app.reset()
    pack, prompt = write_push(lab.web.files / "push"), write_prompt(lab.web.files / "prompt")
    with contextlib.ExitStack() as stack:
        pushes, prompts, daemons = {}, {}, {}
        for key, terms in TERMS.items():
            box = stack.enter_context(contextlib.closing(lab.box()))
            inside = daemons[key] = box.daemon("--allow", json.dumps({"host": HOST, key: terms}))
            push = "/app/git-receive-pack", pack, "application/x-git-receive-pack-request"
            if key != "json":
                pushes[key] = functools.partial(post, inside, *push)
            if key != "git":
                prompts[key] = functools.partial(post, inside, "/ask", prompt, "application/json")
        daemons["git"].run(["curl", "-fsS", f"https://{HOST}/app/info/refs"], check=True)
        added_mib = Processes(daemons["git"].process.pid).added_bytes(pushes["git"]) / MIB
        pushed, asked = in_turns(pushes, PUSH_ROUNDS), in_turns(prompts, PROMPT_ROUNDS)

    rows = [
        ["1 GB push", f"`{key}`", f"{Spread.of(1000 * s for s in seconds):,.0f}"]
        for key, seconds in pushed.items()
    ] + [
        ["1 MB of JSON", f"`{key}`", f"{Spread.of(1000 * s for s in seconds):.1f}"]
        for key, seconds in asked.items()
    ]
    report.table("One request, from its first byte to its answer:", ["body", "rule", "ms"], rows)
    share = ratio(pushed["inspect"], pushed["git"])
    report.at_least("rate of a push under `git`, of that under `inspect`", share, RATE_TARGET)
    report.under("MiB that a 1 GB push adds", Spread.of([added_mib]), MEMORY_TARGET_MIB)
    pairs = zip(asked["json"], asked["inspect"], strict=True)
    added_ms = Spread.of(1000 * (judged - plain) for judged, plain in pairs)
    report.under("ms that `json` adds to a 1 MB request", added_ms, JUDGING_TARGET_MS)
