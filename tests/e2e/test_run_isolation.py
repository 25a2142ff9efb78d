"""What the command of `postern run` cannot touch. Every socket here is the test's own stand-in."""

import errno
import os
import platform
import socket
from pathlib import Path

import pytest

from lab.topology import UIDS, USER, home

PYTHON = "/usr/bin/python3"
CONNECT = """import socket, sys
sys.stdin.readline()
print(socket.socket(socket.AF_UNIX).connect_ex(sys.argv[1]))"""


def succeeding(attempts):
    """A shell line that prints each attempt that works, and then `done`."""
    return (
        "".join(f"({line}) >/dev/null 2>&1 && echo '{line}'; " for line in attempts) + "echo done"
    )


@pytest.mark.parametrize("user", [USER, "root"])
def test_the_command_has_no_capability_and_sees_only_its_own(box, user):
    done = box.postern_run(command="grep ^Cap /proc/self/status; echo /proc/[0-9]*", user=user)
    *capabilities, processes = done.stdout.splitlines()
    assert [int(line.split()[1], 16) for line in capabilities] == [0] * 5
    assert processes == "/proc/1 /proc/2"
    attempts = ["nft flush ruleset", "ip link set lo down", "cat /proc/1/environ"]
    attempts += ["readlink /proc/1/fd/0", "umount /run", "ip link show lo"]
    done = box.postern_run(command=succeeding(attempts), user=user)
    assert done.stdout == "ip link show lo\ndone\n"


def test_root_has_no_way_back_through_the_kernels_files(box):
    attempts = ["test -w /proc/sys/kernel/core_pattern", "test -w /proc/sysrq-trigger"]
    attempts += ["find /sys/kernel /sys/fs -writable | grep .", "find /dev -type b | grep ."]
    attempts += ["unshare -U true", "script -qec tty /dev/null"]
    done = box.postern_run(command=succeeding(attempts), user="root")
    assert done.stdout == "script -qec tty /dev/null\ndone\n"


@pytest.mark.parametrize("nested", [[], ["unshare", "-Urm"]], ids=["plain", "nested"])
def test_the_policy_log_and_state_are_out_of_reach(box, nested):
    os.chown(box.dir, UIDS[USER], -1)
    box.run(
        """mkdir -p conf/real && ln -s real conf/link && echo 'version: 1' >conf/real/team.yaml &&
        echo '{version: 1, include: [./link/team.yaml]}' >conf/main.yaml && postern run -- true""",
        user=USER,
        check=True,
    )
    attempts = ["umount conf/main.yaml", "umount -l state", "mount -o remount,rw conf/main.yaml"]
    attempts += ["echo >>conf/main.yaml", "echo >>conf/real/team.yaml", "rm conf/main.yaml"]
    attempts += ["mv conf moved", "mv conf/real conf/moved", "ln -sfn /tmp conf/link"]
    attempts += ["ln conf/main.yaml conf/alias", "grep . log", "echo >>log", "rm log", "mv state s"]
    attempts += ["ls state/*", "ls ~/.local/state/postern/*", "mv ~/.local ~/moved"]
    controls = ["cat conf/main.yaml", "touch conf/other"]
    options = ["--policy", "conf/main.yaml", "--audit", "log", "--state-dir", "state"]
    command = [*nested, "sh", "-c", succeeding(attempts + controls)]
    done = box.postern("run", *options, "--", *command, user=USER)
    assert done.stdout.splitlines() == [*controls, "done"], done.stderr


def test_a_policy_with_a_second_name_is_refused(box):
    line = "cd; echo 'version: 1' >a; ln a b; postern run --policy a -- true"
    done = box.run(line, user=USER)
    assert done.returncode == 125 and "hard link" in done.stderr


def test_a_later_runs_state_and_log_are_hidden(box):
    look = "echo up; read x; find /tmp/postern-$(id -u) ~/.local/state/postern -mindepth 1"
    command = ["postern", "run", "--audit", "/dev/null", "--state-dir", home(USER) / "s", "--"]
    first = box.popen([*command, "sh", "-c", look], user=USER, stdin=-1, stdout=-1)
    assert first.stdout.readline() == "up\n"
    second = box.popen("postern run -- sh -c 'echo up; cat'", user=USER, stdin=-1, stdout=-1)
    assert second.stdout.readline() == "up\n"
    assert len(box.run(look, user=USER, input="\n").stdout.splitlines()) > 2
    assert first.communicate("\n")[0] == ""
    second.communicate("")


@pytest.fixture
def stand_in(box):
    def listen(name):
        path = Path(name)
        assert not path.exists()
        path.parent.mkdir(parents=True, exist_ok=True)
        listener = box.cleanup.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(str(path))
        box.cleanup.callback(path.unlink)
        path.chmod(0o777)
        listener.listen()
        listener.setblocking(False)
        return listener

    return listen


@pytest.mark.parametrize(
    "path",
    [
        "/run/docker.sock",
        "/run/dbus/system_bus_socket",
        "/run/systemd/resolve/io.systemd.Resolve",
        "/tmp/.X11-unix/X0",
        "/tmp/ssh-abcdefgh/agent.1",
        "/tmp/tmux-7/default",
    ],
)
def test_a_host_socket_is_hidden_until_exposed(box, stand_in, path):
    listener = stand_in(path)
    command = [PYTHON, "-c", CONNECT, path]
    assert box.postern_run(command=command, input="").stdout == f"{errno.ENOENT}\n"
    with pytest.raises(BlockingIOError):
        listener.accept()
    assert box.postern_run("--expose", path, command=command, input="").stdout == "0\n"
    listener.accept()[0].close()


def test_a_socket_made_after_the_start_is_hidden(box, stand_in):
    path = "/run/late.sock"
    command = ["postern", "run", "--", PYTHON, "-uc", f"print()\n{CONNECT}", path]
    process = box.popen(command, user=USER, stdin=-1, stdout=-1)
    assert process.stdout.readline() == "\n"
    stand_in(path)
    assert process.communicate("\n")[0] == f"{errno.ENOENT}\n"
    assert box.run([PYTHON, "-c", CONNECT, path], user=USER, input="").stdout == "0\n"


def test_a_variable_goes_and_returns_with_its_socket(box, stand_in):
    path = str(home(USER) / "agent")
    stand_in(path)
    command = 'test -S ~/agent && echo socket; echo "$SSH_AUTH_SOCK"'
    env = {"SSH_AUTH_SOCK": path}
    assert box.postern_run(command=command, env=env).stdout == "\n"
    assert box.postern_run("--expose", path, command=command, env=env).stdout == f"socket\n{path}\n"


def test_resolv_conf_may_be_a_link_into_run(box):
    script = """mount -t tmpfs tmpfs /run && mkdir -p /run/systemd/resolve &&
        cp /etc/resolv.conf /run/systemd/resolve/stub-resolv.conf &&
        ln -sf ../run/systemd/resolve/stub-resolv.conf /etc/resolv.conf &&
        postern run --allow example.com -- sh -c 'cat /etc/resolv.conf; curl https://example.com/'
    """
    original = Path("/etc/resolv.conf").read_text()
    try:
        done = box.run(["unshare", "-m", "sh", "-c", script])
    finally:
        Path("/etc/resolv.conf").unlink()
        Path("/etc/resolv.conf").write_text(original)
    assert done.stdout.startswith(original + "hello from"), done.stderr


def test_inherited_ways_out_are_closed_or_refused(box):
    prepare = """import os, socket, sys
os.dup2(socket.socket().detach(), 20)
os.dup2(os.open("/", os.O_RDONLY), 21)
os.dup2(socket.socket(socket.AF_UNIX).detach(), 22)
os.dup2(os.pipe()[0], 23)
os.execvp("postern", ["postern", "run", "--", "ls", "/proc/self/fd"])"""
    listed = box.run([PYTHON, "-c", prepare], user=USER).stdout.split()
    assert set(listed) == {"0", "1", "2", "3", "23"}  # ls opens 3.
    done = box.run("postern run -- true </", user=USER)
    assert done.returncode == 125 and "standard input is a directory" in done.stderr


def test_system_calls_that_reach_past_the_namespaces_fail(box):
    ioctl, make_socket = {"x86_64": (16, 41), "aarch64": (29, 198)}[platform.machine()]
    script = f"""import ctypes, socket, termios
libc = ctypes.CDLL(None, use_errno=True)
def call(*arguments):
    libc.syscall(*map(ctypes.c_long, arguments))
    print(ctypes.get_errno())
for high in 0, 1 << 32:
    call({ioctl}, -1, high | termios.TIOCSTI, 0)
    call({ioctl}, -1, high | termios.TIOCLINUX, 0)
    call({make_socket}, high | socket.AF_VSOCK, -1, 0)
call(425, 0, 0)  # io_uring_setup
call({ioctl}, -1, termios.TIOCGWINSZ, 0)"""
    expected = [errno.EPERM, errno.EPERM, errno.EAFNOSUPPORT] * 2 + [errno.ENOSYS, errno.EBADF]
    done = box.postern_run(command=[PYTHON, "-c", script])
    assert list(map(int, done.stdout.split())) == expected


def test_the_files_given_to_another_live_instance_are_hidden(box):
    other = box.sandbox("--allow", "example.com")
    look = f"cat {other.audit.path}; ls {other.state_dir}; echo x >> {other.audit.path}"
    assert '"seq":1' in box.run(["cat", other.audit.path], user=USER).stdout
    assert box.postern_run(command=look).stdout == ""
    assert "x" not in other.audit.lines()
