"""`postern run` as a process: what it carries, what it reports, and how it ends."""

import contextlib
import json
import os
import re
import shlex
import signal
import subprocess
import termios
from pathlib import Path

import pytest

from lab import EVIL4, WEB4, WEB6, wait_for
from lab.postern import descendants
from lab.topology import UIDS, USER

PYTHON = "/usr/bin/python3"


@pytest.mark.parametrize("user", [USER, "root"])
def test_only_the_allowed_host_is_reached_in_each_family(box, user):
    command = f"curl -4 https://example.com/; curl -6 https://example.com/; curl https://{EVIL4}/"
    done = box.postern_run("--allow", "example.com", command=command, user=user)
    assert WEB4 in done.stdout and WEB6 in done.stdout, done.stderr
    assert not box.witness.packets(EVIL4)


def test_a_host_without_ipv6_serves_clients_of_either_family(new_box):
    box = new_box(ipv6=False)
    command = "curl https://example.com/; curl -6 https://example.com/; "
    done = box.postern_run("--allow", "example.com", command=command + f"curl https://{EVIL4}/")
    assert done.stdout.count(f"hello from example.com at {WEB4}") == 2, done.stderr
    assert not box.witness.packets(EVIL4)


# As a kernel booted with ipv6.disable=1 does, this refuses every IPv6 socket.
WITHOUT_IPV6 = """import ctypes, errno, os, socket, sys
ALLOW, FAIL, EQUAL = 0x7FFF0000, 0x50000, 4
seccomp = ctypes.CDLL("libseccomp.so.2")
seccomp.seccomp_init.restype = ctypes.c_void_p
context = ctypes.c_void_p(seccomp.seccomp_init(ALLOW))
test = (ctypes.c_uint32 * 2)(0, EQUAL), (ctypes.c_uint64 * 2)(socket.AF_INET6, 0)
call = seccomp.seccomp_syscall_resolve_name(b"socket")
action = FAIL | errno.EAFNOSUPPORT
assert not seccomp.seccomp_rule_add_array(context, action, call, 1, b"".join(map(bytes, test)))
assert not seccomp.seccomp_load(context)
os.execvp(sys.argv[1], sys.argv[1:])"""


def test_it_works_where_the_kernel_has_no_ipv6(box):
    options = ["--allow", "example.com", "--allow", "[::1]:5432", "--publish", "3000"]
    options += ["--allow", f"udp://[{WEB6}]:123"]
    script = f"curl https://example.com/; curl -6 https://example.com/; curl https://{EVIL4}/"
    command = [PYTHON, "-c", WITHOUT_IPV6, "postern", "run", *options, "--", "sh", "-c", script]
    done = box.run(command, user=USER)
    assert done.stdout.count("hello from") == 1 and WEB4 in done.stdout, done.stderr
    assert not box.witness.packets(EVIL4)


def test_getaddrinfo_sees_both_families(box):
    script = """from socket import *
print(*{a[4][0] for a in getaddrinfo("example.com", 443, flags=AI_ADDRCONFIG)})"""
    done = box.postern_run("--allow", "example.com", command=[PYTHON, "-c", script])
    assert set(done.stdout.split()) == {WEB4, WEB6}


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("exit 0", 0),
        ("exit 42", 42),
        ("kill -TERM $$", -signal.SIGTERM),
        ("kill -KILL $$", -signal.SIGKILL),
        ("kill -PIPE $$", -signal.SIGPIPE),
        (["no-such-program"], 127),
        (["/etc/passwd"], 126),
    ],
)
def test_the_exit_status_is_the_commands(box, command, status):
    assert box.postern_run(command=command).returncode == status


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--allow", "udp://example.com"], "udp://example.com"),
        (["--policy", "/missing.yaml"], "/missing.yaml"),
        (["--expose", "/missing.sock"], "/missing.sock"),
    ],
)
def test_its_own_failure_is_125_and_nothing_starts(box, arguments, cause):
    done = box.postern_run(*arguments, command="echo started")
    assert (done.returncode, done.stdout) == (125, "")
    assert cause in done.stderr


def test_forbidden_user_namespaces_are_explained(box):
    script = "echo 0 >/proc/sys/user/max_user_namespaces && "
    script += "postern run --state-dir ~/state -- true"
    done = box.run(["unshare", "-Ur", "sh", "-c", script], user=USER)
    assert done.returncode == 125
    assert "sysctl -w user.max_user_namespaces=" in done.stderr


def test_the_command_inherits_what_it_would_outside(box):
    prepare = """import os, resource, signal, sys
signal.signal(signal.SIGHUP, signal.SIG_IGN)
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
resource.setrlimit(resource.RLIMIT_NOFILE, (321, 1000))
os.execvp(sys.argv[1], sys.argv[1:])"""
    probe = ["grep", "-hE", "^(Sig(Blk|Ign)|[UG]id|Umask|Max open)"]
    probe += ["/proc/self/status", "/proc/self/limits"]
    outside = box.run([PYTHON, "-c", prepare, *probe], user=USER, check=True)
    inside = box.run([PYTHON, "-c", prepare, "postern", "run", "--", *probe], user=USER, check=True)
    assert inside.stdout == outside.stdout
    assert box.postern_run(command="pwd").stdout == box.run("pwd", user=USER).stdout


def test_the_summary_has_a_line_for_each_rule_that_is_needed(box):
    command = (
        f"curl https://example.com/; curl --resolve example.com:8443:{WEB4} "
        "https://example.com:8443/"
    )
    denied = box.postern_run(command=command).stderr
    assert len(re.findall("^postern: denied", denied, re.M)) == 2, denied
    advice = re.findall("^ +(--allow .*)", denied, re.M)
    assert advice == ["--allow example.com", "--allow example.com:8443"]
    again = box.postern_run(*shlex.split(" ".join(advice)), command=command)
    assert again.stdout.count("hello from") == 2


def test_the_summary_quotes_for_the_shell(box):
    assert f"--allow '[{WEB6}]:443'" in box.postern_run(command=f"curl https://[{WEB6}]/").stderr


@pytest.mark.parametrize(
    ("host", "advice"),
    [("www.example.com", "remove the deny rule at"), ("internal.example.com", "`addresses`")],
)
def test_the_summary_offers_no_allow_that_would_not_help(box, host, advice):
    allow = [{"host": "*.example.com", "addresses": [WEB4]}]
    policy = json.dumps({"version": 1, "allow": allow, "deny": ["www.example.com"]})
    done = box.postern_run(command=f"curl https://{host}/", policy=policy)
    assert advice in done.stderr and "--allow" not in done.stderr


def test_the_summary_is_bounded_and_silent_without_denials(box):
    done = box.postern_run(command="for i in $(seq 110); do echo h$i.example.com; done | dig -f -")
    assert done.stderr.count("--allow") == 100
    assert "denied 10 more" in done.stderr
    assert box.postern_run(command="true").stderr == ""


def is_gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


def test_everything_dies_with_postern(box):
    command = ["postern", "run", "--", "sh", "-c", "setsid sleep 99 & echo up; wait"]
    process = box.popen(command, user=USER, stdout=subprocess.PIPE)
    assert process.stdout.readline() == "up\n"
    family = descendants(process.pid)
    assert len(family) == 4  # The worker, init, sh and sleep.
    process.kill()
    wait_for(lambda: all(map(is_gone, family)), "the sandbox to end")


# Real-time signals queue, so one that came twice is seen twice.
COUNTER = """import os, signal
wanted = [signal.SIGRTMIN, signal.SIGRTMIN + 1]
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print("up", flush=True)
count = 0
while signal.sigwaitinfo(wanted).si_signo == signal.SIGRTMIN:
    count += 1
print(count)"""
LEAD_A_GROUP = """import os, subprocess, sys
child = subprocess.Popen(sys.argv[1:], process_group=0)
print(child.pid, file=sys.stderr, flush=True)
print(child.wait())"""


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_arrives_exactly_once(box, send):
    command = [PYTHON, "-c", LEAD_A_GROUP, "postern", "run", "--", PYTHON, "-c", COUNTER]
    process = box.popen(command, user=USER, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    postern = int(process.stderr.readline())
    assert process.stdout.readline() == "up\n"
    send(postern, signal.SIGRTMIN)
    os.kill(postern, signal.SIGRTMIN + 1)
    assert process.stdout.read().split() == ["1", "0"]


def test_killing_its_process_group_does_not_reach_postern(box):
    script = "curl -s https://example.com/; kill -KILL 0"
    command = [PYTHON, "-c", LEAD_A_GROUP, "postern", "run", "--", "sh", "-c", script]
    done = box.run(command, user=USER)
    assert done.stdout == "-9\n"
    assert "--allow example.com" in done.stderr


class Terminal:
    """An interactive bash on a pseudo-terminal."""

    def __init__(self, box):
        self.fd, other = os.openpty()
        os.fchown(other, UIDS[USER], -1)
        self.master = box.cleanup.enter_context(os.fdopen(self.fd, "rb", 0))
        command = ["setsid", "-w", "-c", "env", "HISTFILE=", "bash", "--norc", "-i"]
        self.shell = box.popen(command, user=USER, stdin=other, stdout=other, stderr=other)
        os.close(other)
        os.set_blocking(self.fd, False)
        self.seen = ""

    def type(self, keys, then):
        os.write(self.fd, keys.encode())
        wait_for(lambda: then in self._read(), lambda: f"{then!r} in {self.seen!r}")
        self.seen = self.seen.partition(then)[2]

    def _read(self):
        with contextlib.suppress(BlockingIOError):
            self.seen += os.read(self.fd, 4096).decode()
        return self.seen


INTERACTIVE = """import os, signal, sys
signal.signal(signal.SIGINT, signal.SIG_DFL)
signal.signal(signal.SIGWINCH, lambda *_: os.write(2, b"width %d" % os.get_terminal_size(0)[0]))
signal.signal(signal.SIGCONT, lambda *_: os.write(2, b"continued"))
os.write(2, b"started")
while True:
    os.write(2, os.read(0, 99).upper())"""


@pytest.mark.parametrize("form", ["{}", "{} | cat", "sh -c '{}; true'"])
def test_keys_and_resizing_behave_as_outside(box, form):
    (box.dir / "program.py").write_text(INTERACTIVE)
    terminal = Terminal(box)
    terminal.type(form.format(f"postern run -- {PYTHON} program.py") + "\n", then="started")
    terminal.type("one\n", then="ONE")
    termios.tcsetwinsize(terminal.fd, (30, 111))
    terminal.type("", then="width 111")
    terminal.type("\x1a", then="Stopped")
    terminal.type("fg\n", then="continued")
    terminal.type("two\n", then="TWO")
    terminal.type("\x03", then="$ ")
    terminal.type("echo status $?\n", then="status 130")


def test_a_shell_inside_has_job_control(box):
    terminal = Terminal(box)
    terminal.type("PS1=in$((1+1)) postern run -- sh\n", then="in2")
    terminal.type("sh -c 'echo up$((1+1)); exec cat'\n", then="up2")
    terminal.type("\x1a", then="Stopped")
    terminal.type("kill -9 %1; wait; fg; exit 7\n", then="$ ")
    terminal.type("echo status $?\n", then="status 7")


def test_a_background_job_stops_to_read_and_goes_on_in_the_foreground(box):
    (box.dir / "program.py").write_text(INTERACTIVE)
    terminal = Terminal(box)
    terminal.type(f"set -b; postern run -- {PYTHON} program.py &\n", then="Stopped")
    terminal.type("fg\n", then="continued")
    terminal.type("one\n", then="ONE")
    terminal.type("\x1c", then="Quit")
    terminal.type("echo status $?\n", then="status 131")


RAW = """import os, tty
tty.setraw(0)
os.write(1, b"started")
os.write(1, os.read(0, 1).hex().encode() + b" read")"""


def test_a_program_in_raw_mode_reads_the_keys_itself(box):
    (box.dir / "program.py").write_text(RAW)
    terminal = Terminal(box)
    terminal.type(f"postern run -- {PYTHON} program.py\n", then="started")
    terminal.type("\x03", then="03 read")


SURVIVOR = """import os, signal
signal.signal(signal.SIGINT, lambda *_: os.write(1, b"interrupted"))
os.write(1, b"started")
os.read(0, 99)
os.execlp("curl", "curl", "https://example.com/")"""


@pytest.mark.parametrize("form", ["{}", "bash -c '{}; true'"])
def test_a_program_that_handles_ctrl_c_keeps_its_network(box, form):
    (box.dir / "program.py").write_text(SURVIVOR)
    terminal = Terminal(box)
    command = f"postern run --allow example.com -- {PYTHON} program.py"
    terminal.type(form.format(command) + "\n", then="started")
    terminal.type("\x03", then="interrupted")
    terminal.type("\n", then="hello from example.com")


def test_closing_the_terminal_ends_the_command(box):
    terminal = Terminal(box)
    terminal.type("postern run -- sh -c 'echo up$((1+1)); exec sleep 99'\n", then="up2")
    family = descendants(terminal.shell.pid)
    assert len(family) >= 4  # postern, the worker, init and sleep.
    terminal.master.close()
    wait_for(lambda: all(map(is_gone, family)), "the sandbox to end")
