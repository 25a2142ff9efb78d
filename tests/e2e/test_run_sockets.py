"""No Unix socket of the host's can be reached. Every one here is the test's own."""

import socket
from pathlib import Path

import pytest
from projects import CONNECT, PYTHON, was_reached

from lab import EVIL4, USER, wait_for

PLACES = ["~", "~/.cache", "~/deep/er", "/tmp", "/var/tmp", "/dev/shm", "/var/lib", "/etc"]


def connect(path):
    return f"{PYTHON} -c '{CONNECT}' {path}"


def sockets_in(project, places):
    return [Path(place.replace("~", str(project.home)), "host.sock") for place in places]


@pytest.mark.parametrize("late", [False, True], ids=["early", "late"])
def test_a_socket_is_closed_wherever_and_whenever_it_appears(project, late):
    project.host("mkdir -p ~/.cache ~/deep/er")
    paths = sockets_in(project, PLACES)
    shell = project.start() if late else None
    listeners = [project.listen(path) for path in paths]
    shell = shell or project.start()
    for path, listener in zip(paths, listeners, strict=True):
        assert not shell.works(f"{connect(path)} || unshare -Urm {connect(path)}"), path
        assert not was_reached(listener)
        project.host(connect(path))
        assert was_reached(listener)


@pytest.mark.parametrize("flags", [[], ["--write", "~"]], ids=["default", "write-home"])
def test_a_socket_in_a_writable_place_is_masked(project, flags):
    project.host("mkdir -p a/b/c/d ~/other; cd a; seq 4000 | xargs touch")
    paths = sockets_in(project, ["~/project", "~/project/a/b/c/d", "~/project/.git", "~/other"])
    listeners = [project.listen(path) for path in paths]
    assert not project.works([connect(path) for path in paths], *flags)
    assert not any(map(was_reached, listeners))
    assert project.works([connect(paths[0])], "--expose", paths[0], *flags)
    assert was_reached(listeners[0])


def test_one_with_a_relative_name_or_of_another_network_is_masked(project, new_box):
    project.host("mkdir -p a/b/c/d; cd a; seq 4000 | xargs touch")
    serve = "import socket; s = socket.socket(socket.AF_UNIX); s.bind('s'); s.listen(); print()"
    command = [PYTHON, "-uc", f"{serve}; s.accept()"]
    places = {"a/b/c/d": project.box, ".": new_box()}
    servers = [
        box.popen(command, user=USER, cwd=project.dir / place, stdout=-1)
        for place, box in places.items()
    ]
    assert all(server.stdout.readline() for server in servers)
    assert not project.works([connect(f"{place}/s") for place in places])
    assert [server.poll() for server in servers] == [None, None]
    project.host("; ".join(connect(f"{place}/s") for place in places))
    assert [server.wait() for server in servers] == [0, 0]


def test_a_later_one_in_the_project_is_masked_as_it_appears(project):
    shell = project.start()
    listener = project.listen(project.dir / "late.sock")
    wait_for(lambda: not shell.works("test -S late.sock"), "the mask")
    assert not shell.works(connect("late.sock"))
    assert not was_reached(listener)


def test_datagrams_and_pipes_lead_nowhere_either(project):
    paths = sockets_in(project, ["~", "~/project"])
    receivers = [project.box.socket(socket.AF_UNIX, socket.SOCK_DGRAM) for _ in paths]
    for path, receiver in zip(paths, receivers, strict=True):
        receiver.bind(str(path))
        path.chmod(0o777)
    project.host("mkfifo ~/pipe")
    reader = project.box.popen(["cat", project.home / "pipe"], stdout=-1)
    send = "import socket, sys; socket.socket(1, 2).sendto(sys.argv[1].encode(), sys.argv[2])"
    script = "".join(f"{PYTHON} -c '{send}' $0 {path}; " for path in paths) + "echo $0 1<>~/pipe"
    project.outside('postern run -- sh -c "$(cat)" inside', input=script)
    project.host('sh -c "$(cat)" outside', input=script)
    assert [receiver.recv(99) for receiver in receivers] == [b"outside"] * 2
    assert reader.communicate()[0] == "outside\n"


def test_the_commands_own_work_and_a_stale_one_can_be_replaced(project):
    own = """import os, socket, sys, time
for path in sys.argv[1:]:
    if os.path.exists(path):
        os.unlink(path)
    server = socket.socket(socket.AF_UNIX)
    server.bind(path)
    server.listen()
    time.sleep(0.1)
    socket.socket(socket.AF_UNIX).connect(path)"""
    for _ in range(2):
        done = project.run(f"{PYTHON} -c '{own}' own /tmp/own ~/.cache/own /dev/shm/own")
        assert (done.returncode, done.stderr) == (0, "")
    assert not Path("/tmp/own").exists()


@pytest.mark.parametrize("path", ["~/.ssh/cm-%C", "~/cm-%C", "/tmp/cm-%C", "~/project/cm"])
def test_an_open_ssh_master_carries_no_command(project, path):
    project.host(f"mkdir -m 700 ~/.ssh; echo 'ControlPath {path}' >~/.ssh/config")
    project.host("echo 'ControlMaster auto' >>~/.ssh/config")
    project.box.popen(["ssh", "-N", f"git@{EVIL4}"], user=USER)
    wait_for(lambda: project.outside(f"ssh -O check git@{EVIL4}").returncode == 0, "the master")
    marker = project.box.internet.dir / "ran"
    attempts = [f"ssh {option} git@{EVIL4} touch {marker}" for option in ("", f"-S {path}")]
    assert not project.works(attempts)
    assert not marker.exists()
    project.host(f"ssh -o ProxyCommand=false git@{EVIL4} touch {marker}; ssh -O exit git@{EVIL4}")
    assert marker.exists()


def test_an_agent_that_starts_later_cannot_be_used(project):
    shell = project.start()
    agent = project.box.popen(["ssh-agent", "-D", "-s"], user=USER, stdout=-1)
    variable = agent.stdout.readline().partition(";")[0]
    project.host(f"{variable} ssh-add -q /etc/ssh/key_{USER}")
    wait_for(lambda: shell.works(f"test -S {variable.partition('=')[2]}"), "it to be seen")
    assert not shell.works(f"{variable} ssh-add -l")
    assert "ED25519" in project.host(f"{variable} ssh-add -l")
    agent.terminate()
    agent.wait()  # It removes its socket, which later tests would find.
