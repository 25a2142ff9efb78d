"""Each process holds only what its job needs, as /proc shows."""

import os
import re
from pathlib import Path

import pytest
from controlling import ask

from lab import wait_for
from lab.postern import descendants, name_of

IN_FILE, IN_VARIABLE = b"dummy-file-7c1e4f9a", b"dummy-variable-52b0d3e8"
KEY = b"-----BEGIN PRIVATE KEY-----\nM"
MAX_REGION = 1 << 26  # The sanitizers reserve terabytes.
CAPABILITIES = {"dac_read_search": 2, "kill": 5, "setgid": 6, "setuid": 7, "net_admin": 12}


def policy(box):
    token = box.dir / "secrets" / "token"
    token.parent.mkdir()
    token.write_bytes(IN_FILE)
    return f"""version: 1
allow: [example.com, h1.example.com]
credentials:
  - {{host: h1.example.com, header: x-one, file: {token}}}
  - {{host: h1.example.com, header: x-two, env: TOKEN}}
"""


def regions(pid):
    for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
        span, mode, *rest = line.split()
        start, end = (int(each, 16) for each in span.split("-"))
        yield start, end, mode, rest[-1]


def held(pid, secrets):
    """Those of the secrets that are anywhere in the process's writable memory."""
    found = set()
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for start, end, mode, _ in regions(pid):
            if mode.startswith("rw") and end - start <= MAX_REGION:
                data = os.pread(memory.fileno(), end - start, start)
                found |= {secret for secret in secrets if secret in data}
    return found


def processes(instance):
    pids = [instance.process.pid, *descendants(instance.process.pid)]
    return {name_of(pid): pid for pid in pids}


def capabilities(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    assert "NoNewPrivs:\t1" in status
    return int(re.search(r"CapPrm:\t(\w+)", status)[1], 16)


def bits(*names):
    return sum(1 << CAPABILITIES[name] for name in names)


@pytest.mark.parametrize("kind", ["run", "daemon"])
def test_only_the_supervisor_and_the_worker_hold_a_secret(box, app, kind):
    options = {"policy": policy(box), "env": {"TOKEN": IN_VARIABLE.decode()}}
    options["env"]["LD_SDK_TOKEN"] = IN_VARIABLE.decode()
    inside = box.sandbox("--publish", "3000", **options) if kind == "run" else box.daemon(**options)
    inside.trust()
    inside.run(["curl", "-sS", "https://h1.example.com/"], check=True)
    helpers = {"run": ["init", "finder", "publish"], "daemon": ["marker"]}[kind]
    wait_for(lambda: {f"postern-{each}" for each in helpers} <= set(processes(inside)), "helpers")

    found = processes(inside)
    assert held(found.pop("postern"), [IN_FILE, IN_VARIABLE, KEY]) == {IN_FILE, IN_VARIABLE, KEY}
    assert held(found.pop("postern-worker"), [IN_FILE, IN_VARIABLE]) == {IN_FILE, IN_VARIABLE}
    for name, pid in found.items():
        assert not held(pid, [IN_FILE, IN_VARIABLE, KEY]), name
        if name.startswith("postern-"):
            assert b"TOKEN" not in Path(f"/proc/{pid}/environ").read_bytes()


def test_a_value_that_was_rotated_away_is_wiped(box, app):
    daemon = box.daemon(policy=policy(box), env={"TOKEN": IN_VARIABLE.decode()})
    # Long, since the allocator writes over the start of what is freed.
    values = [b"%d" % count * 100 + b"dummy-%d-9d41" % count for count in range(3)]
    for count, value in enumerate(values, 1):
        (box.dir / "secrets" / "draft").write_bytes(value)
        (box.dir / "secrets" / "draft").rename(box.dir / "secrets" / "token")
        daemon.audit.wait_many(count, action="credential-changed")
        ask(box, daemon, "status")
    ends = [value[100:] for value in values]
    assert held(daemon.process.pid, ends) == {ends[2]}
    # The worker still blanks the one before, which the origin may accept.
    assert held(daemon.worker_pid(), ends) == {ends[1], ends[2]}


def test_no_child_has_the_supervisors_address_layout(box):
    def layout(pid):
        return {
            start for start, _, _, name in regions(pid) if name.endswith(("postern", "[stack]"))
        }

    daemon = box.daemon("--allow", "example.com")
    first = daemon.worker_pid()
    seen = [layout(pid) for pid in processes(daemon).values()]
    daemon.kill_worker()
    daemon.audit.wait(action="worker-restart")
    assert daemon.worker_pid() != first
    seen.append(layout(daemon.worker_pid()))
    assert len(seen) == 4 and all(seen)
    assert len(set.union(*seen)) == sum(map(len, seen))


def test_the_supervisor_keeps_only_the_capabilities_that_it_needs(box):
    daemon = box.daemon("--allow", "example.com")
    assert capabilities(daemon.process.pid) == bits(*CAPABILITIES)
    daemon.kill_worker()
    daemon.audit.wait(action="worker-restart")
    daemon.run(["curl", "-sS", "https://example.com/"], check=True)


def test_roots_run_keeps_only_the_right_to_read(box):
    own = box.dir / "own"  # With its log in another user's directory, it would keep one more.
    own.mkdir()
    command = ["postern", "run", "--", "sh", "-c", "echo up; exec cat"]
    run = box.popen(command, env={"XDG_STATE_HOME": str(own)}, stdin=-1, stdout=-1)
    assert run.stdout.readline() == "up\n"
    assert capabilities(run.pid) == bits("dac_read_search")


@pytest.mark.parametrize("target", ["--audit log", ">log"])
def test_the_worker_has_the_log_only_to_append(box, target):
    """tests/unit/test_syscalls.c shows that it cannot change that."""
    daemon = box.popen(f"exec postern daemon --all --state-dir state {target}", stderr=-1)
    assert "ready" in daemon.stderr.readline()
    [worker] = (pid for pid in descendants(daemon.pid) if name_of(pid) == "postern-worker")
    logs = [fd for fd in Path(f"/proc/{worker}/fd").iterdir() if fd.resolve() == box.dir / "log"]
    infos = [Path(f"/proc/{worker}/fdinfo/{fd.name}").read_text() for fd in logs]
    assert [int(re.search(r"flags:\t(\d+)", info)[1], 8) & os.O_APPEND for info in infos] == [
        os.O_APPEND
    ]
    assert "Seccomp:\t2" in Path(f"/proc/{worker}/status").read_text()
    assert '"action":"start"' in (box.dir / "log").read_text()


def test_no_child_can_read_the_terminal(box):
    master, terminal = os.openpty()
    for fd in master, terminal:
        box.cleanup.callback(os.close, fd)
    daemon = box.popen("exec postern daemon --all --state-dir state >log", stderr=terminal)
    assert b"ready" in os.read(master, 4096)
    infos = [Path(f"/proc/{pid}/fdinfo/2").read_text() for pid in descendants(daemon.pid)]
    modes = [int(re.search(r"flags:\t(\d+)", info)[1], 8) & os.O_ACCMODE for info in infos]
    assert modes == [os.O_WRONLY] * 2
