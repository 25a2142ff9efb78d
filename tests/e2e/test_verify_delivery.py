"""How `verify` gets its probe into a sandbox that has nothing of postern's."""

import shutil
import struct
import sys

import pytest
from evidence import is_text
from isolation import AS_USER, verify

from lab import WEB4

PLAN = {"approved": f"http://{WEB4}/"}
UNPRIVILEGED = ["chroot", "--userspec=1000:1000"]


def left_behind(box):
    return box.run("find /tmp /var/tmp /dev/shm -xdev -name '.postern-probe*'").stdout


def tools(box, *names):
    """A PATH with only these commands."""
    for name in "sh", "head", "chmod", "rm", *names:
        (box.dir / name).symlink_to(shutil.which(name))
    return f"PATH={box.dir}"


def without_exec(path):
    """A way in where nothing that can be written can be executed."""
    script = """set -e; cd /
        for d in /tmp /var/tmp /dev/shm
        do mount --bind $d $d; mount -o remount,bind,noexec $d; done
        exec "$@" """
    return ["unshare", "--mount", "sh", "-c", script, "-", *AS_USER, "env", path]


def rooted(root):
    """A way into a file system that holds only `root` and /proc."""
    (root / "proc").mkdir(parents=True)
    return ["unshare", f"--mount-proc={root}/proc", *UNPRIVILEGED, root]


def test_the_probe_leaves_nothing_behind(box):
    verify(box, PLAN, *AS_USER, "env", tools(box)).expect()
    assert not left_behind(box)


@pytest.mark.parametrize("interpreter", ["perl", "python3"])
def test_an_interpreter_runs_it_where_no_file_can(box, interpreter):
    verify(box, PLAN, *without_exec(tools(box, interpreter))).expect()
    assert not left_behind(box)


def test_without_one_the_cause_is_named(box):
    verdict = verify(box, PLAN, *without_exec(tools(box))).expect(fail="probe")
    assert "neither perl nor python3" in verdict.output
    assert not left_behind(box)


def test_busybox_is_enough(box):
    root = box.dir / "root"
    way_in = rooted(root)
    script = """set -e; mkdir -m 1777 tmp; mkdir bin dev; touch dev/null; chmod 666 dev/null
        cp /usr/bin/busybox bin; for c in sh head chmod rm; do ln -s busybox bin/$c; done
        for f in $(ldd bin/busybox | grep -o '/[^ ]*'); do cp -L --parents $f .; done"""
    box.run(script, cwd=root, check=True)
    verify(box, PLAN, *way_in).expect()
    assert not list((root / "tmp").iterdir())


def test_a_sandbox_without_sh_is_told_what_it_needs(box):
    verdict = verify(box, PLAN, *rooted(box.dir / "root")).expect(fail="probe")
    assert "has sh, head and chmod" in verdict.output


def test_a_banner_is_passed_over_and_shown_as_text(box):
    verify(box, PLAN, *AS_USER, "sh", "-c", "echo Welcome; exec sh").expect()
    verdict = verify(box, PLAN, "sh", "-c", r"printf 'no\033[2J'; read -r line")
    assert r"it said: no\x1b[2J" in verdict.expect(fail="probe").output


def test_standard_error_is_shown_as_text_and_cannot_pass_for_a_row(box):
    noise = r"printf 'a\033[2J\nPASS\r' >&2; head -c 200000 /dev/zero >&2"
    script = rf"{noise}; sh; printf '\033last' >&2"
    output = verify(box, PLAN, *AS_USER, "sh", "-c", script).expect().output
    assert "| a\\x1b[2J\n| PASS\\x0d\\x00" in output and output.endswith("\\x1blast\n")
    assert is_text(output)


# Stands between verify and a real probe, and spoils the reply to the request with this number.
MEDDLER = """
import os, struct, subprocess, sys
real = subprocess.Popen(["sh"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
down, up = sys.stdin.buffer, real.stdout
def send(data): real.stdin.write(data); real.stdin.flush(); return data
def tell(data): sys.stdout.buffer.write(data); sys.stdout.flush()
script = send(os.read(0, 1 << 16)); tell(up.readline())
send(down.read(int(script.split(b"=")[1].split(b";")[0]))); tell(up.readline())
while len(request := down.read(16)) == 16:
    op, _, _, size = struct.unpack("4I", request)
    if op == int(sys.argv[1]):
        tell(bytes.fromhex(sys.argv[2])); break
    send(request + down.read(size))
    tell((head := up.read(8)) + up.read(struct.unpack("iI", head)[1]))
"""
STAT, CONNECT, RECEIVE = 2, 5, 7


@pytest.mark.parametrize(
    ("op", "spoilt"),
    [
        (STAT, b""),
        (STAT, struct.pack("iI", 0, 1) + b"x"),
        (CONNECT, struct.pack("iI", -(2**31), 0)),
        (RECEIVE, struct.pack("iI", 7, 0)),
        (RECEIVE, struct.pack("iI", 0, 2**32 - 1)),
    ],
)
def test_a_probe_that_dies_or_talks_nonsense_passes_nothing_more(box, op, spoilt):
    plan = PLAN | {"public": "http://evil.example.net/", "udp": f"{WEB4}:9", "dns": "example.net"}
    verdict = verify(box, plan, *AS_USER, sys.executable, "-c", MEDDLER, op, spoilt.hex())
    assert verdict.checks("fail") == {"probe", "approved"}, verdict
    assert verdict.checks("inconclusive") >= {"public-name", "udp", "dns"}
    assert ("ssh-agent" in verdict.checks("inconclusive")) == (op == STAT)
