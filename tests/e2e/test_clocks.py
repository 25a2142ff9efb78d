"""What is spent or over stays so, whatever the clocks do. Only postern's own clocks are shifted."""

import json
import os
import signal
import time
import uuid
from pathlib import Path

import pytest
from controlling import ask, held, operate, policy, reaches, receive, send
from preloading import preload
from probes import assert_talks
from streams import read_rest, response

from lab import SPARE4, WEB4, wait_for
from lab.postern import children

HOUR = 3600
PEER = SPARE4[1]
BOOT_ID = "/proc/sys/kernel/random/boot_id"


class Machine:
    """Runs one daemon after another with the same state, and steers shifted_clock.c."""

    def __init__(self, box):
        self._box, self._state = box, box.dir / "state"
        self._env, shifts = preload(box, "shifted_clock")
        self._shifts = shifts.cast("q")

    def start(self, text):
        self._text = text
        self.daemon = self._box.daemon("--state-dir", self._state, policy=text, env=self._env)
        return self.daemon

    def set_clock(self, by_s):
        self._shifts[0] += by_s

    def suspend(self, for_s):
        self._shifts[0] += for_s
        self._shifts[1] += for_s

    def stay(self):
        pass

    def restart(self, how=signal.SIGTERM):
        self.daemon.stop(how)
        self.start(self._text)

    def reboot(self, off_s=0):
        """Without warning, as at a reset."""
        self.daemon.stop(signal.SIGKILL)
        boot_id = self._box.dir / "boot_id"
        boot_id.write_text(f"{uuid.uuid4()}\n")
        self._box.run(["mount", "--bind", boot_id, BOOT_ID], check=True)
        self._box.cleanup.callback(self._box.run, ["umount", BOOT_ID])
        self._shifts[1] = -int(time.clock_gettime(time.CLOCK_BOOTTIME))
        self.set_clock(off_s)
        self.start(self._text)

    def get(self, path):
        client = self.daemon.connect(WEB4, 80)
        client.sendall(f"GET {path} HTTP/1.1\r\nHost: example.com\r\n\r\n".encode())
        return response(client).status


@pytest.fixture
def machine(box):
    return Machine(box)


def arrived(box):
    sent = (packet.payload for packet in box.witness.packets(WEB4, port=80))
    return [payload.split()[1].decode() for payload in sent if payload.startswith(b"GET")]


each_break = pytest.mark.parametrize("between", ["stay", "restart", "reboot"])


@each_break
@pytest.mark.parametrize("ending", ["suspend", "set_clock"])
def test_a_duration_that_is_over_stays_over(box, machine, ending, between):
    machine.start(policy("example.com", limits={"duration": "1h"}))
    assert machine.get("/first") == 200
    getattr(machine, ending)(2 * HOUR)
    assert machine.get("/late") == 429
    machine.set_clock(-3 * HOUR)
    getattr(machine, between)()
    assert machine.get("/set-back") == 429
    operate(box, machine.daemon, "budgets", "--reset", check=True)
    assert machine.get("/reset") == 200
    assert arrived(box) == ["/first", "/reset"]


@each_break
def test_a_clock_that_is_set_back_lengthens_no_duration(box, machine, between):
    machine.start(policy("example.com", limits={"duration": "1h"}))
    machine.suspend(HOUR // 2)
    assert machine.get("/half") == 200
    machine.set_clock(-24 * HOUR)
    getattr(machine, between)()
    assert machine.get("/still") == 200
    machine.suspend(HOUR // 2)
    assert machine.get("/late") == 429
    assert arrived(box) == ["/half", "/still"]


def test_a_duration_runs_on_while_the_machine_is_off(box, machine):
    machine.start(policy("example.com", limits={"duration": "1h"}))
    machine.reboot(off_s=HOUR // 2)
    assert machine.get("/half") == 200
    machine.reboot(off_s=HOUR)
    assert machine.get("/late") == 429
    assert arrived(box) == ["/half"]


@each_break
@pytest.mark.parametrize("steps", [[2], [-2, 2]], ids=["forward", "back-and-forth"])
def test_only_time_that_has_passed_refills_a_rate(box, machine, steps, between):
    machine.start(policy("example.com", limits={"requests": "1/h"}))
    assert machine.get("/first") == 200
    for hours in steps:
        machine.set_clock(hours * HOUR)
        getattr(machine, between)()
        assert machine.get("/early") == 429
    machine.suspend(HOUR)
    assert machine.get("/next") == 200
    assert arrived(box) == ["/first", "/next"]


def test_a_rate_refills_while_postern_is_stopped(machine):
    text = policy("example.com", limits={"requests": "1/h"})
    machine.start(text)
    assert [machine.get("/"), machine.get("/")] == [200, 429]
    machine.daemon.stop()
    machine.suspend(HOUR)
    machine.start(text)
    assert machine.get("/") == 200


def test_no_clock_refills_an_upload_budget(box, machine):
    machine.start(policy("example.com", limits={"upload": "60B"}))
    assert machine.get("/first") == 200
    for change in machine.suspend, machine.set_clock, machine.reboot:
        change(1000 * HOUR)
        assert machine.get("/more") == 429
    assert arrived(box) == ["/first"]


def stream(box, inside):
    listener = box.internet.listen(PEER, 7000)
    ends = inside.connect(PEER, 7000), box.internet.accept(listener)
    assert_talks(*ends)
    return ends


def test_a_live_stream_sends_nothing_after_a_suspend_past_its_duration(box, machine):
    client, origin = stream(box, machine.start(policy(f"{PEER}:7000", limits={"duration": "1h"})))
    machine.suspend(2 * HOUR)
    client.sendall(b"secret")
    machine.daemon.audit.wait(reason="limit")
    assert read_rest(origin) == b""


def test_a_grant_ends_on_time_whatever_the_wall_clock_says(box, machine):
    daemon = machine.start(policy("example.com"))
    operate(box, daemon, "allow", f"{PEER}:7000", "--for", "1h", check=True)
    _, origin = stream(box, daemon)
    machine.set_clock(-24 * HOUR)
    assert ask(box, daemon, "status")["grants"][0]["seconds_left"] <= HOUR
    machine.suspend(HOUR)
    daemon.audit.wait(action="grant-expired")
    assert read_rest(origin) == b""
    machine.set_clock(-24 * HOUR)
    machine.restart()
    assert ask(box, machine.daemon, "status")["grants"] == []


def test_a_request_cannot_be_approved_after_a_suspend_past_its_time_out(box, machine):
    daemon = machine.start(policy({"host": "example.com", "ask": True}))

    def approve(path, change):
        answer = daemon.spawn(machine.get, path)
        [request] = held(box, daemon)
        change()
        done = operate(box, daemon, "approve", request["id"])
        machine.get("http://other.example.com/")  # Traffic, which wakes the worker.
        return done.returncode, wait_for(answer.done, "the answer") and answer.result()

    assert approve("/in-time", lambda: machine.set_clock(-HOUR)) == (0, 200)
    assert approve("/late", lambda: machine.suspend(HOUR)) == (1, 403)
    assert arrived(box) == ["/in-time"]


def test_a_duration_that_is_reset_starts_anew_for_a_worker_that_drains(box, machine):
    daemon = machine.start(policy(f"{PEER}:7000", limits={"duration": "1h"}))
    ends = stream(box, daemon)
    operate(box, daemon, "restart", "--drain", "24h", check=True)
    machine.suspend(HOUR * 3 // 4)
    operate(box, daemon, "budgets", "--reset", check=True)
    machine.suspend(HOUR // 2)
    assert_talks(*ends)


def test_a_suspend_is_not_taken_for_a_stall(box, machine):
    daemon = machine.start(policy("example.com"))
    [marker] = set(children(daemon.process.pid)) - set(daemon.workers())
    os.kill(marker, signal.SIGSTOP)
    # The first leaves the marker a question, and the second looks for the answer.
    receive(send(box, daemon, {"op": "status"}))
    machine.suspend(HOUR)
    receive(send(box, daemon, {"op": "status"}))
    os.kill(marker, signal.SIGCONT)
    assert machine.get("/") == 200
    assert marker in children(daemon.process.pid)


def test_a_suspend_does_not_time_a_credentials_command_out(box, machine):
    script = f"touch {box.dir}/begun; until [ -e {box.dir}/awake ]; do sleep 0.05; done; echo token"
    credential = {"host": "example.com", "command": ["sh", "-c", script]}
    daemon = machine.start(policy("example.com", credentials=[credential]))
    wait_for((box.dir / "begun").exists, "the command")
    machine.suspend(HOUR)
    time.sleep(0.5)
    (box.dir / "awake").touch()
    assert reaches(daemon, "example.com")
    assert not daemon.audit.records(action="credential-lost")


def test_a_ledger_without_clocks_opens_with_all_that_was_spent(box, machine):
    """The fixture is from release 0.1.0, after one request under these limits."""
    limits = {"requests": "1/h", "upload": "1000B", "duration": "8h"}
    text = policy({"host": "example.com", "limits": limits}, limits=limits)
    ledger = Path(__file__).with_name("ledger-without-clocks").read_bytes()
    written_s = int.from_bytes(ledger[128 + 64 : 128 + 72], "little") // 1000
    (box.dir / "state").mkdir(0o700)
    (box.dir / "state/budgets").write_bytes(ledger)
    machine.set_clock(written_s + HOUR // 2 - int(time.time()))
    machine.start(text)
    for _ in "as written", "with clocks":
        for account in (accounts := ask(box, machine.daemon, "budgets")):
            assert (account["upload"]["spent"], account["requests"]["spent"]) == (37, 1)
            assert account["duration_ms"]["spent"] // 1000 in range(HOUR // 2 - 2, HOUR // 2 + 60)
        assert (len(accounts), machine.get("/")) == (2, 429), json.dumps(accounts)
        machine.restart()
