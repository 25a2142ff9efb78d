"""--workers, and the processes that stall."""

import contextlib
import ctypes
import fcntl
import os
import signal

import pytest
from controlling import ask, held, operate, policy, reaches
from guests import Guest
from probes import assert_talks, udp
from streams import get, hello, response
from test_processes import held as held_in_memory

from lab import EVIL4, MIRROR4, SPARE4, WEB4, wait_for
from lab.postern import children, name_of

ORIGIN = SPARE4[1]
TWO = "--interface", "tap*", "--workers", "2"
METRICS = "--metrics", "127.0.0.1:9400"
PTRACE_SEIZE = 0x4206


def workers(box, daemon):
    return {each["name"]: each["worker_pid"] for each in ask(box, daemon, "status")["sandboxes"]}


def health(box):
    return box.run("curl -s -m1 127.0.0.1:9400/healthz").stdout.strip()


def pids(instance, name):
    return [pid for pid in children(instance.process.pid) if name_of(pid) == name]


def test_sandboxes_are_spread_and_a_crash_cuts_only_one_workers(box):
    daemon = box.daemon(*TWO, policy=policy(f"{ORIGIN}:7000"))
    assert len(daemon.workers()) == 1
    guests = [Guest(box, number) for number in range(1, 5)]
    listener = box.internet.listen(ORIGIN, 7000)
    streams = [(each.connect(ORIGIN, 7000), box.internet.accept(listener)) for each in guests]
    first, second, third, fourth = workers(box, daemon).values()
    assert first == third != second == fourth
    daemon.kill_worker(second)
    for client, origin in streams[::2]:
        assert_talks(client, origin)
    for client, _ in streams[1::2]:
        with pytest.raises(ConnectionResetError):
            client.recv(1)
    assert_talks(guests[1].connect(ORIGIN, 7000), box.internet.accept(listener))


def test_there_is_one_log_and_one_kill_switch(box):
    guests = Guest(box, 1), Guest(box, 2)
    daemon = box.daemon(*TWO, policy=policy("example.com", f"{ORIGIN}:7000"))

    def work(guest):
        udp(guest, EVIL4).sendto(b"secret", (EVIL4, 7000))
        for _ in range(300):
            with guest.connect(WEB4, 443) as client:
                client.sendall(hello("example.com"))
                assert client.recv(1)

    for job in [guest.spawn(work, guest) for guest in guests]:
        job.result()
    listener = box.internet.listen(ORIGIN, 7000)
    streams = [(each.connect(ORIGIN, 7000), box.internet.accept(listener)) for each in guests]
    operate(box, daemon, "kill", check=True)
    for _, origin in streams:
        with pytest.raises(ConnectionResetError):
            origin.recv(1)
    daemon.stop()
    box.postern("log", "verify", daemon.audit.path, check=True)
    records = daemon.audit.records()
    assert (records[0]["action"], records[-1]["action"]) == ("start", "stop")
    for name in "tap1", "tap2":
        assert len(daemon.audit.records(event="connect", sandbox=name, port=443)) == 300
        assert daemon.audit.records(event="packet", sandbox=name, port=7000)
    assert len({each["conn"] for each in daemon.audit.records(event="connect")}) == 602


def test_a_worker_holds_only_its_own_sandboxes_credentials(box):
    secrets = {f"tap{n}": f"dummy-{n}-{os.urandom(8).hex()}".encode() for n in (1, 2)}
    for name, secret in secrets.items():
        (box.dir / name).write_bytes(secret)
        credential = {"host": "example.com", "file": str(box.dir / name)}
        (box.dir / f"{name}.yaml").write_text(policy("example.com", credentials=[credential]))
    guests = Guest(box, 1), Guest(box, 2)
    daemon = box.daemon(*TWO, "--policy-dir", box.dir)
    for guest in guests:
        assert reaches(guest, "example.com", "--cacert", daemon.bundle)
    for name, pid in workers(box, daemon).items():
        assert held_in_memory(pid, secrets.values()) == {secrets[name]}


def test_approvals_and_budgets_cover_every_worker(box):
    guests = Guest(box, 1), Guest(box, 2)
    asking = {"host": "mirror.example.com", "methods": ["GET"], "ask": True}
    daemon = box.daemon(*TWO, policy=policy(asking, limits={"requests": "5/h"}))
    clients = [guest.connect(MIRROR4, 80) for guest in guests]
    for client in clients:
        client.sendall(b"GET / HTTP/1.1\r\nHost: mirror.example.com\r\n\r\n")
    for request in held(box, daemon, 2):
        operate(box, daemon, "approve", request["id"], check=True)
    assert [response(client).status for client in clients] == [200, 200]
    assert {each["sandbox"] for each in ask(box, daemon, "budgets", "--reset")} == {"tap1", "tap2"}
    assert len(daemon.audit.wait_many(1, action="budgets-reset")) == 1


@pytest.mark.parametrize("count", ["0", "65", "two"])
def test_a_bad_number_of_workers_starts_nothing(box, count):
    assert box.postern("daemon", "--all", "--workers", count).returncode == 2


@pytest.mark.parametrize("name", ["worker", "marker", "metrics"])
def test_a_process_that_stalls_is_replaced_and_health_says_so_meanwhile(box, name):
    daemon = box.daemon(*METRICS, policy=policy("example.com"))
    daemon.expect_exit()
    wait_for(lambda: health(box) == "ok", "good health")
    [pid] = pids(daemon, f"postern-{name}")
    os.kill(pid, signal.SIGSTOP)
    if name != "marker":  # Its stock of sockets lasts for a while.
        wait_for(lambda: health(box) != "ok", "bad health")
    wait_for(lambda: pids(daemon, f"postern-{name}") not in ([], [pid]), "another", timeout=30)
    wait_for(lambda: health(box) == "ok", "good health")
    for _ in range(100):
        assert "hello" in get(daemon, "example.com", WEB4)


def test_a_supervisor_that_stalls_is_unhealthy(box):
    daemon = box.daemon(*METRICS)
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        wait_for(lambda: health(box) == "the supervisor does not answer", "bad health", timeout=30)
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    wait_for(lambda: health(box) == "ok", "good health")


def test_a_finder_that_stalls_is_replaced(box):
    inside = box.sandbox(policy=policy("example.com"))
    assert reaches(inside, "example.com")
    [pid] = pids(inside, "postern-finder")
    os.kill(pid, signal.SIGSTOP)
    assert reaches(inside, "example.com")
    wait_for(lambda: pid not in pids(inside, "postern-finder"), "its end", timeout=30)

    def has_owner():
        return reaches(inside, "example.com") and "uid" in inside.audit.records(event="connect")[-1]

    wait_for(has_owner, "the next finder's answer")


class Pipe:
    """A log that fills, since it is read only on demand."""

    def __init__(self, box):
        self.path, self._read = box.dir / "log", bytearray()
        os.mkfifo(self.path)
        self._fd = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)
        box.cleanup.callback(os.close, self._fd)
        fcntl.fcntl(self._fd, fcntl.F_SETPIPE_SZ, 4096)

    def fill(self, daemon):
        wait_for(lambda: not reaches(daemon, "example.com", "-m1"), "the pipe to fill", timeout=30)

    def widen(self):
        fcntl.fcntl(self._fd, fcntl.F_SETPIPE_SZ, 1 << 20)

    def text(self):
        with contextlib.suppress(BlockingIOError):
            self._read.extend(os.read(self._fd, 1 << 20))
        return self._read.decode()


def test_a_log_that_is_not_read_is_unhealthy_and_loses_no_kill(box):
    pipe = Pipe(box)
    daemon = box.daemon(*METRICS, "--audit", pipe.path, policy=policy("example.com"))
    pipe.fill(daemon)
    wait_for(lambda: health(box) == "the audit log cannot be written", "bad health")
    assert "the record waits" in operate(box, daemon, "kill", check=True).stderr
    daemon.kill_worker()
    wait_for(lambda: '"action":"kill"' in pipe.text(), "the kill's record")
    pipe.widen()
    wait_for(lambda: health(box) == "ok", "good health")


def test_a_worker_that_is_slow_to_die_gives_up_its_hold_on_the_log(box):
    """Its parent cannot reap a traced process, just as it cannot one that a disk holds up."""
    pipe = Pipe(box)
    daemon = box.daemon("--audit", pipe.path, policy=policy("example.com"))
    pipe.fill(daemon)
    worker = daemon.worker_pid()
    assert ctypes.CDLL(None).ptrace(PTRACE_SEIZE, worker, None, None) == 0
    daemon.kill_worker(worker)
    os.waitpid(worker, 0)
    pipe.widen()
    wait_for(lambda: reaches(daemon, "example.com", "-m1"), "traffic")
