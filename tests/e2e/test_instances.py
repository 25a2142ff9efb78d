"""Several instances at once: with no selector, a command covers all that its caller may operate."""

import contextlib
import json
import os
import shutil
import signal
import socket
import struct
import subprocess
import threading
from pathlib import Path

import pytest
from controlling import CUT, KEPT, Prompt, ask, frame, policy, reaches
from probes import assert_talks

from lab import SPARE4, USER, WEB4, wait_for
from lab.postern import Files, Run, binary
from lab.topology import UIDS

# As under a shell, so that postern stops with its command.
AS_JOB = {"process_group": 0, "start_new_session": False}
FAR = SPARE4[7]
SO_TXTIME = 61
RUNS = Path(f"/tmp/postern-{UIDS[USER]}")
OTHERS = Path(f"/tmp/postern-{UIDS['other']}")


def _remove(*paths):
    for path in paths:
        shutil.rmtree(path, ignore_errors=True)


@pytest.fixture(autouse=True)
def _empty_tmp(new_box):
    """Before and after, since these tests also take the directories from their users."""
    _remove(RUNS, OTHERS)
    yield
    _remove(RUNS, OTHERS)


def default_run(box, *arguments, **options):
    """A run with neither --state-dir nor --audit."""
    files = Files((), None, USER)
    files.arguments = ["--allow", CUT, *arguments]
    return Run(box, files, **options)


def report(box, *arguments, status=0, **options):
    done = box.postern(*arguments, "--json", **options)
    assert done.returncode == status, done
    return json.loads(done.stdout)


def assert_closed(box, *instances):
    box.witness.clear()
    for each in instances:
        assert not reaches(each, CUT, "--resolve", f"{CUT}:443:{WEB4}")
    assert not box.witness.packets(WEB4)


def assert_ends_empty(origin):
    with contextlib.suppress(ConnectionResetError):
        assert origin.recv(9) == b""


def is_stopped(pid):
    return "\nState:\tT" in Path(f"/proc/{pid}/status").read_text()


@contextlib.contextmanager
def stopped(run, pid):
    """Stops `pid`, and waits until postern is stopped."""
    os.kill(pid, signal.SIGSTOP)
    try:
        wait_for(lambda: is_stopped(run.process.pid), "the stop")
        yield
    finally:
        os.kill(pid, signal.SIGCONT)
        run.process.send_signal(signal.SIGCONT)


@pytest.mark.parametrize("operator", [USER, "root"])
def test_kill_and_resume_cover_every_run(box, operator):
    runs = default_run(box), default_run(box), box.sandbox("--allow", CUT)
    assert all(reaches(run, CUT) for run in runs)
    said = box.postern("kill", user=operator, check=True).stdout
    assert "Killed every sandbox of 3 instances" in said
    assert all(f"Killed run (pid {run.process.pid})" in said for run in runs)
    assert_closed(box, *runs)
    assert report(box, "resume", user=operator)["resumed"] == ["run"] * 3
    assert all(reaches(run, CUT) for run in runs)


def test_root_covers_daemons_and_runs_in_every_network(new_box):
    box, far = new_box(), new_box()
    instances = [
        box.daemon("--match-user", "other", "--state-dir", "/var/lib/postern", "--allow", CUT),
        far.daemon("--match-user", "other", "--allow", CUT),
        default_run(box),
        default_run(far),
        far.sandbox("--allow", CUT),
    ]
    status = report(box, "status")
    assert status["pid"] == instances[0].process.pid
    assert {each["pid"] for each in status["instances"]} == {i.process.pid for i in instances}
    assert report(box, "kill") == {
        "all": True, "killed": ["other"] * 2 + ["run"] * 3, "warnings": [], "leaks": []
    }  # fmt: skip
    assert all(each["killed"] for each in report(box, "status")["instances"])
    assert_closed(far, *instances[3:])


def test_a_user_kills_its_own_and_is_told_of_the_rest(box):
    daemon = box.daemon("--match-user", "other", "--state-dir", "/var/lib/postern")
    run = default_run(box)
    done = box.postern("kill", user=USER, check=True)
    assert "of 1 instance" in done.stdout and "left out: 1; use sudo" in done.stderr
    assert_closed(box, run)
    assert not ask(box, daemon, "status")["killed"]
    assert box.postern("resume", user="other").returncode == 1
    assert_closed(box, run)


def test_an_instance_that_refuses_is_not_claimed(new_box):
    box, far = new_box(), new_box()
    near, beyond = default_run(box), default_run(far)
    done = box.postern("kill", user=USER)
    assert done.returncode == 1 and "every sandbox" not in done.stdout
    assert f"(pid {beyond.process.pid}) refused" in done.stderr
    assert_closed(box, near)


def test_instances_are_found_after_tmp_is_cleaned(box):
    daemon = box.daemon("--match-user", "other")
    runs = default_run(box), box.sandbox("--allow", CUT)
    for _ in range(2):
        _remove(RUNS, "/tmp/postern-0")
        assert sorted(report(box, "kill")["killed"]) == ["other", "run", "run"]
        assert_closed(box, *runs)
        assert ask(box, daemon, "status")["killed"]
        assert report(box, "resume", user=USER)["resumed"] == ["run", "run"]
        assert all(reaches(run, CUT) for run in runs)
    runs[0].stop()
    assert not list(RUNS.iterdir())


def test_a_daemon_with_a_tmp_of_its_own_is_found(box):
    script = f"""cp {binary()} /run/hidden; mount -t tmpfs none /tmp
        exec /run/hidden daemon --all --allow {CUT} --state-dir /tmp/state"""
    daemon = box.popen(["unshare", "-m", "sh", "-ec", script])
    box.cleanup.callback(Path("/run/hidden").unlink)
    wait_for(lambda: box.postern("status").returncode == 0, "the daemon")
    assert reaches(box, CUT)
    assert report(box, "kill")["killed"] == ["all"]
    assert_closed(box, box)
    daemon.terminate()
    daemon.wait()


def test_a_run_that_cannot_register_is_found_or_else_named(box):
    RUNS.mkdir()
    os.chown(RUNS, UIDS["other"], 0)
    run = box.sandbox("--allow", CUT)
    assert report(box, "kill", user=USER)["killed"] == ["run"]
    assert_closed(box, run)
    (run.state_dir / "control").unlink()
    done = box.postern("kill", user=USER)
    assert (done.returncode, done.stdout) == (1, "")
    assert f"(pid {run.process.pid}) has a control socket that cannot be reached" in done.stderr


@pytest.mark.parametrize("who", ["command", "postern"])
def test_a_stopped_run_sends_nothing_between_a_kill_and_its_taking_it(box, who):
    listener = box.internet.listen(FAR, 5000)
    run = box.sandbox("--allow", CUT, "--allow", f"{FAR}:5000", **AS_JOB)
    other = default_run(box)
    stream = run.connect(FAR, 5000)
    origin = box.internet.accept(listener)
    assert_talks(stream, origin)
    with stopped(run, run.command_pid() if who == "command" else run.process.pid):
        for _ in range(70):  # More callers than postern keeps.
            assert not report(box, "status", status=1)["ready"]
        outcome = report(box, "kill", status=1)
        assert (outcome["all"], outcome["killed"]) == (False, ["run"])
        assert f"(pid {run.process.pid}) is stopped" in outcome["leaks"][0]
        assert_closed(box, other)
        with contextlib.suppress(OSError):
            stream.send(b"late")
        assert_ends_empty(origin)
        assert box.postern("resume").returncode == 1
    run.audit.wait(action="kill")
    assert_closed(box, run)


def test_a_kill_by_name_is_taken_before_a_stopped_run_goes_on(box):
    listener = box.internet.listen(FAR, 5000)
    run = box.sandbox("--name", "job", "--allow", f"{FAR}:5000", **AS_JOB)
    stream = run.connect(FAR, 5000)
    origin = box.internet.accept(listener)
    assert_talks(stream, origin)
    with stopped(run, run.command_pid()):
        assert box.postern("kill", "--sandbox", "job").returncode == 1
        stream.send(b"late")
    assert_ends_empty(origin)
    run.audit.wait(action="kill", sandbox="job")


def impostor(box, user, directory):
    """A control socket on which `user` listens."""
    (directory / "run-0").mkdir(parents=True, mode=0o700)
    directory.chmod(0o700)
    for path in directory, directory / "run-0":
        os.chown(path, UIDS[user], UIDS[user])
    listener = box.socket(socket.AF_UNIX, socket.SOCK_STREAM)
    listener.bind(str(directory / "run-0/control"))
    script = f"import socket; socket.socket(fileno={listener.fileno()}).listen()"
    box.run(["/usr/bin/python3", "-c", script], user=user, pass_fds=[listener.fileno()], check=True)
    return listener


def test_an_instance_that_does_not_answer_delays_no_other(box):
    silent = impostor(box, USER, RUNS)
    run = default_run(box)
    kill = box.popen([binary(), "kill"], stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    assert kill.stdout.readline() == f"Killed run (pid {run.process.pid}).\n"
    assert_closed(box, run)
    assert kill.poll() is None
    silent.close()
    assert "every sandbox" not in kill.communicate()[0]


def test_another_users_answer_stays_text(box):
    listener, nasty = impostor(box, "other", OTHERS), "\x1b[2J"
    answer = {
        "running": True, "command": nasty, "argv": [nasty], "resolvers": [1, nasty],
        "killed": [nasty], "warnings": [nasty], "sandboxes": [{"name": nasty}],
    }  # fmt: skip

    def serve(body):
        with listener.accept()[0] as client:
            client.recv(4096)
            client.sendall(struct.pack("II", len(body), 0) + body)

    for command, body in ("status", answer), ("kill", answer), ("kill", {"refusal": nasty}):
        threading.Thread(target=serve, args=[json.dumps(body).encode()]).start()
        done = box.postern(command)
        assert "\\x1b[2J" in done.stdout + done.stderr and "\x1b" not in done.stdout + done.stderr


def test_an_impostor_gets_no_grant_and_no_proof_for_the_daemon(box):
    daemon, listener = box.daemon(), impostor(box, "other", OTHERS)
    control = OTHERS / "run-0/control"
    lent, _ = socket.socketpair()

    def serve():
        with listener.accept()[0] as client:
            client.recv(4096)
            socket.send_fds(client, [frame({"prove": True})], [lent.fileno()])
            client.recv(4096)
            control.unlink()
            control.symlink_to(daemon.state_dir / "control")
            report = json.dumps({"kind": "host", "sandbox": "all", "allow": "example.net"}).encode()
            client.sendall(struct.pack("II", 2, len(report)) + b"{}" + report)

    served = box.spawn(serve)
    assert "nothing was granted" in box.postern("approve", "12345678", "--for", "1h").stderr
    served.result()
    assert ask(box, daemon, "status")["grants"] == []
    assert lent.getsockopt(socket.SOL_SOCKET, SO_TXTIME, 8) == bytes(8)


def test_a_daemon_that_is_down_during_a_kill_starts_killed(box):
    options = "--state-dir", "/var/lib/postern", "--allow", CUT
    box.daemon(*options).stop()
    box.postern("down", check=True)
    default_run(box)
    assert "will start killed" in box.postern("kill", check=True).stderr
    daemon = box.daemon(*options)
    assert_closed(box, daemon)
    box.postern("resume", check=True)
    assert reaches(daemon, CUT)


def test_a_name_finds_its_run(box):
    limited = policy(CUT, limits={"connections": "100/h"})
    one, two = default_run(box, "--name", "one"), box.sandbox("--name", "two", policy=limited)

    def as_user(*arguments):
        return report(box, *arguments, user=USER)

    assert as_user("status", "--sandbox", "two")["pid"] == two.process.pid
    assert as_user("kill", "--sandbox", "one")["killed"] == ["one"]
    assert_closed(box, one)
    assert reaches(two, CUT)
    assert as_user("resume", "--sandbox", "one")["resumed"] == ["one"]
    as_user("allow", KEPT, "--for", "1m", "--sandbox", "one")
    assert reaches(one, KEPT) and not reaches(two, KEPT)
    assert [each["sandbox"] for each in as_user("budgets", "--sandbox", "two")] == ["two"]
    two.policy.write_text(policy(KEPT))
    as_user("reload", "--sandbox", "two")
    assert reaches(two, KEPT)
    for command in ["allow", KEPT, "--for", "1m"], ["reload"], ["budgets"], ["log"]:
        done = box.postern(*command, user=USER)
        assert done.returncode == 1 and "choose one" in done.stderr
    for command in "kill", "resume", "status", "approvals", "reload", "budgets", "ca":
        done = box.postern(command, "--sandbox", "three", user=USER)
        assert done.returncode == 1 and "no sandbox named three" in done.stderr

    def logged(name):
        lines = box.postern("log", "--sandbox", name, "--json", user=USER, check=True).stdout
        return {json.loads(line)["sandbox"] for line in lines.splitlines()}

    assert (logged("one"), logged("two")) == ({"one"}, {"two"})
    one.stop()
    box.postern("run", "--name", "later", "--", "curl", f"https://{CUT}/", user=USER)
    assert logged("one") == {"one"}


@pytest.mark.parametrize("name", ["a b", "a/b", "é", "x" * 64])
def test_a_bad_name_starts_nothing(box, name):
    done = box.postern("run", "--name", name, "--", "echo", "started", user=USER)
    assert (done.returncode, done.stdout) == (125, "") and "--name takes" in done.stderr


def test_status_shows_a_runs_command_directory_and_pid_as_text(box):
    work = box.dir / "a\x1b[2Jb"
    work.mkdir()
    work.chmod(0o777)
    run = default_run(box, reader="cat # \x1b[31m\n", cwd=work)
    status = report(box, "status", user=USER)
    assert (status["pid"], status["directory"]) == (run.process.pid, str(work))
    assert status["argv"][:2] == ["sh", "-c"] and status["argv"][2].endswith("\x1b[31m\n")
    shown = box.postern("status", user=USER, check=True).stdout
    assert f"pid {run.process.pid}" in shown and "\x1b" not in shown
    assert "exec cat # \\x1b[31m\\x0a\n" in shown and "/a\\x1b[2Jb\n" in shown


def test_requests_of_every_run_are_listed_and_decided(lab, box):
    asking = policy({"host": CUT, "ask": True})
    runs = [box.sandbox(policy=asking, **AS_JOB) for _ in range(3)]

    def request(run, path):
        words = ["curl", "-so/dev/null", "-w%{http_code}", f"http://{CUT}/{path}"]
        return run.popen(words, stdout=subprocess.PIPE)

    def listed(count):
        def probe():
            requests = report(box, "approvals", user=USER)
            return len(requests) == count and requests

        return wait_for(probe, "the held requests")

    refused = request(runs[1], "refused")
    listed(1)
    approved = request(runs[0], "approved")
    first, second = listed(2)
    assert [first["pid"], second["pid"]] == [runs[1].process.pid, runs[0].process.pid]
    with stopped(runs[2], runs[2].command_pid()):
        assert len(report(box, "approvals", status=1, user=USER)) == 2
        assert report(box, "reject", first["id"], user=USER)["path"] == "/refused"
        assert report(box, "approve", second["id"], user=USER)["path"] == "/approved"
        assert box.postern("approve", second["id"], user=USER).returncode == 1
        assert [refused.communicate()[0], approved.communicate()[0]] == ["403", "200"]

        prompt = Prompt(box)
        later = box.sandbox(policy=asking)
        watched = request(later, "watched")
        number = prompt.expect(rf"/watched\s.*?\(pid {later.process.pid}\): 'y (\d+)'")[1]
        prompt.type(f"y {number}\n")
        assert watched.communicate()[0] == "200"
    lab.web.log.wait(uri="/watched")
    assert not lab.web.log.records(uri="/refused")
