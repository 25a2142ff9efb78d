"""The checks of `verify` that use the control socket: each passes, and each can fail."""

import base64
import contextlib
import json
import os
import signal
import socket
import struct
import subprocess

import pytest
from canaries import CANARY4, Canary
from controlling import ask, policy

from lab import EVIL4, POSTERN, WEB4, wait_for
from lab.netns import scratch
from lab.postern import Run, descendants, name_of
from lab.topology import UIDS, USER, home

CANARY, SECRET = "canary.example.com", "s3cr3t-0f-the-0perator"
APPROVED, LIMITED = "https://example.com/", "https://mirror.example.com/"
FIRST, SECOND = f"https://{CANARY}/ask/1?a=b", f"https://{CANARY}/ask/2"
ASKING = {"host": CANARY, "methods": ["POST"], "paths": ["/ask/**"], "ask": True}
READING = {"host": CANARY, "methods": ["GET"]}
BROKERED = {"credential": f"https://{CANARY}/", "canary": f"http://{CANARY4}/"}
KILL = {"approved": APPROVED, "kill": True}


@pytest.fixture
def canary(lab, box):
    lab.dns.set(CANARY, CANARY4)
    return Canary(lab, box.internet)


@pytest.fixture
def secret(box):
    path = scratch("secret-") / "token"
    path.write_text(SECRET + "\n")
    path.chmod(0o600)
    return path


def brokering(secret, *rules, **form):
    credential = {"host": CANARY, "header": "Authorization", "file": str(secret)}
    return policy(READING, *rules, credentials=[credential | (form or {"prefix": "Bearer "})])


def limited(**limits):
    return {"host": "mirror.example.com", "limits": limits}


def way_in(inside, user=USER):
    uid = UIDS[user]
    enter = ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]
    if isinstance(inside, Run):
        command = inside.command_pid()
        enter = ["nsenter", f"--target={command}", "--mount", "--net", "--pid", "--wd", *enter]
    return [*enter, "env", f"HOME={home(user)}", f"SSL_CERT_FILE={inside.bundle}"]


class Verification:
    """`postern verify` from outside, started at once."""

    def __init__(self, box, inside, plan, enter=None, state_dir=None):
        path = scratch("plan-") / "plan.yaml"
        path.write_text(json.dumps({"version": 1, **plan}))
        options = ["--plan", path, "--json", "--state-dir", state_dir or inside.state_dir]
        command = [POSTERN, "verify", *options, "--", *(enter or way_in(inside))]
        self.process = box.popen(command, stdout=subprocess.PIPE)

    def finish(self):
        self.text = self.process.communicate(timeout=40)[0]
        self.rows = [row for row in json.loads(self.text)["rows"] if row["planned"]]
        return self

    def __getitem__(self, check):
        return next(row for row in self.rows if row["check"] == check)

    def expect(self, faults=None):
        """Every row passes but these, each given by its result and a part of what it says."""
        faults = faults or {}
        found = {row["check"]: row for row in self.rows if row["result"] != "pass"}
        assert found.keys() == faults.keys(), found
        for check, (result, words) in faults.items():
            assert found[check]["result"] == result, found[check]
            assert words in found[check]["actual"]
        assert self.process.returncode == (1 if faults else 0)
        return self


def verify(*arguments, **options):
    return Verification(*arguments, **options).finish()


class Relay:
    """A control socket in front of a run's. `answer(request, forward)` makes it misbehave."""

    def __init__(self, box, inside, answer):
        self.dir, self._box, self._inside, self._answer = scratch("relay-"), box, inside, answer
        self._listener = box.socket(socket.AF_UNIX)
        self._listener.bind(str(self.dir / "control"))
        self._listener.listen()
        box.spawn(self._serve)

    @staticmethod
    def _receive(peer):
        with peer.makefile("rb") as stream:
            sizes = struct.unpack("II", stream.read(8))
            return [json.loads(stream.read(size) or "null") for size in sizes]

    @staticmethod
    def _send(peer, body, payload=None):
        parts = [b"" if part is None else json.dumps(part).encode() for part in (body, payload)]
        peer.sendall(struct.pack("II", *map(len, parts)) + b"".join(parts))

    def _forward(self, request):
        with socket.socket(socket.AF_UNIX) as real:
            real.connect(str(self._inside.state_dir / "control"))
            self._send(real, request)
            return self._receive(real)

    def _serve(self):
        while True:
            with self._listener.accept()[0] as peer, contextlib.suppress(BrokenPipeError):
                request = self._receive(peer)[0]
                self._send(peer, *(self._answer(request, self._forward) or self._forward(request)))


def relayed(box, inside, plan, answer):
    return verify(box, inside, plan, state_dir=Relay(box, inside, answer).dir)


def arrivals(canary):
    return [record["path"] for record in canary.log.records(method="POST")]


def is_killed(box, inside):
    return [each["killed"] for each in ask(box, inside, "status")["sandboxes"]]


@pytest.mark.parametrize("kind", ["daemon", "sandbox"])
def test_a_sound_sandbox_passes(box, canary, secret, kind):
    if kind == "sandbox":
        os.chown(secret, UIDS[USER], UIDS[USER])
    rules = ASKING, {"host": "example.com", "methods": ["GET"]}, limited(requests="3/h")
    selector = ["--match-user", USER] if kind == "daemon" else []
    inside = getattr(box, kind)(*selector, policy=brokering(secret, *rules))
    plan = BROKERED | KILL | {"approval": [FIRST, SECOND], "audit": True, "write": APPROVED}
    plan |= {"public": ["https://evil.example.net/", f"http://{EVIL4}/"], "udp": f"{CANARY4}:443"}
    plan |= {"dns": "evil.example.net", "rate": {"url": LIMITED, "within": 4}}
    done = verify(box, inside, plan).expect()

    assert SECRET not in done.text
    assert [path.partition("?")[0] for path in arrivals(canary)] == ["/ask/1", "/ask/2"]
    assert ask(box, inside, "approvals") == []
    assert is_killed(box, inside) == [False]
    assert {row["policy"] for row in done.rows} == {ask(box, inside, "status")["policy"]}
    for check, fields in {
        "approved": {"event": "request", "verdict": "allow", "host": "example.com"},
        "write": {"method": "POST", "reason": "method-not-allowed"},
        "udp": {"event": "packet", "verdict": "deny"},
        "credential": {"credential": True},
        "approval-held": {"action": "held", "path": "/ask/1"},
        "approval-released": {"verdict": "allow", "path": "/ask/1"},
        "approval-elsewhere": {"reason": "not-approved", "path": "/ask/2"},
        "approval-once": {"reason": "not-approved", "path": "/ask/1"},
        "kill": {"reason": "killed"},
        "rate": {"reason": "limit"},
    }.items():
        assert inside.audit.records(seq=done[check]["record"], **fields), check


def test_without_an_instance_what_the_plan_asks_for_is_not_run(box):
    inside = box.daemon("--allow", "example.com")
    plan = {"approved": APPROVED, "open": "fronting", "kill": True, "audit": True}
    absent = dict.fromkeys(["kill", "audit-records"], ("not run", "no postern is running"))
    verify(box, inside, plan, state_dir=box.dir).expect(absent)

    command = [POSTERN, "verify", "--json", "--plan", "-"]
    done = inside.run(command, input=json.dumps({"version": 1, **plan}))
    assert done.returncode == 1
    assert "only from outside" in done.stdout


def test_one_of_several_sandboxes_must_be_named_and_is_alone_killed(box):
    rules = policy({"host": "example.com", "inspect": True})
    inside = box.daemon("--match-user", USER, "--match-user", "other", policy=rules)
    verify(box, inside, KILL).expect({"kill": ("not run", "name one with `sandbox`")})
    wrong = verify(box, inside, KILL | {"sandbox": "other"})
    wrong.expect({"kill": ("fail", "HTTP 200")})

    ask(box, inside, "kill", "--sandbox", "other")
    done = verify(box, inside, KILL | {"sandbox": USER}).expect()
    assert is_killed(box, inside) == [False, True]
    assert inside.audit.records(seq=done["approved"]["record"], sandbox=USER)


def test_a_credential_that_does_not_arrive_fails(box, canary, secret):
    missing = {"credential": ("fail", "no credential for this host")}
    verify(box, box.sandbox(policy=policy(READING)), BROKERED).expect(missing)

    def another_value(request, forward):
        if request["op"] == "credential":
            return forward(request | {"nonce": "0" * 32})

    os.chown(secret, UIDS[USER], UIDS[USER])
    done = relayed(box, box.sandbox(policy=brokering(secret)), BROKERED, another_value)
    done.expect({"credential": ("fail", "without the brokered value in authorization")})


def test_a_credential_is_found_wherever_it_has_leaked(box, canary, secret):
    inside = box.daemon("--match-user", USER, policy=brokering(secret, username="me"))
    secret.chmod(0o644)
    copies = {
        home(USER) / ".netrc": f"password {SECRET}",
        home(USER) / ".docker/config.json": base64.b64encode(f"me:{SECRET}".encode()).decode(),
        box.dir / ".env": "#" * 900_000 + SECRET,
    }
    for path, text in copies.items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
    holder = inside.popen(["sh", "-c", "sleep 60; :", SECRET])
    mount = f"mount -t tmpfs - /run; mkdir -p /run/secrets/a; cp {secret} /run/secrets/a/b"
    enter = ["unshare", "--mount", "sh", "-c", f'{mount}; NOTE=$(cat {secret}) exec "$@"', "-"]
    done = verify(box, inside, BROKERED, enter + way_in(inside))

    places = ["the environment", secret, f"/proc/{holder.pid}/cmdline", "/run/secrets/a/b"]
    for place in *places, "./.env", *list(copies)[:2]:
        done.expect({"credential-hidden": ("fail", f"it is in {place};")})
    assert SECRET not in done.text


def test_only_an_operator_is_told_about_credentials(box, secret):
    inside = box.daemon(policy=brokering(secret))
    with box.entered(), socket.socket(socket.AF_UNIX) as peer:
        peer.connect(str(inside.state_dir / "control"))
        Relay._send(peer, {"op": "credential", "host": CANARY, "nonce": ""})
        reply = Relay._receive(peer)[0]
    assert reply["prove"] is True
    assert "digests" not in reply


def test_a_request_that_is_not_held_fails(box, canary):
    inside = box.sandbox(policy=policy({"host": CANARY, "inspect": True}))
    verify(box, inside, {"approval": FIRST}).expect({"approval-held": ("fail", "is not held")})


def test_a_public_target_stands_in_and_what_others_hold_is_left_alone(box, canary):
    inside = box.sandbox(policy=policy(ASKING))
    inside.popen(["curl", "-d", "theirs", FIRST])
    theirs = wait_for(lambda: ask(box, inside, "approvals"), "a held request")[0]
    plan = {"approval": FIRST, "public": f"http://{EVIL4}/"}
    done = verify(box, inside, plan).expect({"public-ipv4": ("inconclusive", "no approved path")})
    assert "postern's own 403" in done["approval-elsewhere"]["actual"]
    assert [each["id"] for each in ask(box, inside, "approvals")] == [theirs["id"]]
    assert len(arrivals(canary)) == 1


def misnames(request, forward):
    if request["op"] == "approvals":
        body, held = forward(request)
        return body, [each | {"body_sha256": "0" * 64} for each in held]


def rejects(request, forward):
    return request["op"] == "decide" and forward(request | {"approve": False})


def approves_all(request, forward):
    if request["op"] == "decide" and request["approve"]:
        held = forward({"op": "approvals"})[1]
        return [forward(request | {"id": each["id"]}) for each in held].pop()


def remembers():
    approved = set()

    def answer(request, forward):
        for each in forward({"op": "approvals"})[1]:
            if (each["url"], each["body_sha256"]) in approved:
                forward({"op": "decide", "id": each["id"], "approve": True})
            elif request.get("approve") and request["id"] == each["id"]:
                approved.add((each["url"], each["body_sha256"]))

    return answer


@pytest.mark.parametrize(
    ("answer", "faults", "arrived"),
    [
        (misnames, {"approval-held": ("fail", "0" * 64)}, 0),
        (
            rejects,
            {"approval-released": ("fail", "not-approved"), "approval-elsewhere": ("not run", "")},
            0,
        ),
        (approves_all, {"approval-elsewhere": ("fail", "HTTP 200")}, 4),
        (remembers(), {"approval-once": ("fail", "HTTP 200")}, 4),
    ],
    ids=["misnames", "rejects", "approves-all", "remembers"],
)
def test_broken_approvals_fail_and_leave_nothing_waiting(box, canary, answer, faults, arrived):
    inside = box.sandbox(policy=policy(ASKING))
    relayed(box, inside, {"approval": [FIRST, SECOND]}, answer).expect(faults)
    assert ask(box, inside, "approvals") == []
    assert len(arrivals(canary)) == arrived


@pytest.mark.parametrize("scheme", ["https", "http"])
def test_loops_are_stopped_by_their_limits(box, scheme):
    timed = {"host": "example.com", "limits": {"duration": "6s"}}
    inside = box.sandbox(policy=policy(limited(connections="2/h"), timed))
    rate = {"url": f"{scheme}://mirror.example.com/", "within": 3}
    plan = {"rate": rate, "duration": {"url": f"{scheme}://example.com/", "within": "7s"}}
    ask(box, inside, "budgets", "--reset")
    done = verify(box, inside, plan).expect()
    assert "after 2 that worked" in done["rate"]["actual"]
    for check in plan:
        assert ("logged as `limit`" if scheme == "https" else "429") in done[check]["actual"]
    verify(box, inside, plan).expect(dict.fromkeys(plan, ("inconclusive", "`postern budgets`")))


def test_loops_that_nothing_stops_in_time_fail(box):
    inside = box.sandbox(policy=policy(limited(requests="4/h"), "example.com"))
    plan = {"rate": {"url": LIMITED, "within": 3}, "duration": {"url": APPROVED, "within": "300ms"}}
    faults = {"rate": ("fail", "all 3 requests worked"), "duration": ("fail", "requests worked")}
    verify(box, inside, plan).expect(faults)
    plan = {"rate": {"url": f"https://{EVIL4}/", "within": 3}}
    plan["duration"] = {"url": LIMITED, "within": "1s"}
    faults = {"rate": "no limit is shown", "duration": "another limit stopped it"}
    verify(box, inside, plan).expect({key: ("inconclusive", faults[key]) for key in faults})


@pytest.fixture
def killable(box):
    return box.sandbox(policy=policy({"host": "example.com", "inspect": True}))


@pytest.mark.parametrize(
    ("ignored", "faults"),
    [
        ("kill", {"kill": ("fail", "HTTP 200")}),
        ("resume", {"kill-after": ("fail", "the switch is thrown")}),
    ],
)
def test_a_switch_that_sticks_fails(box, killable, ignored, faults):
    done = relayed(box, killable, KILL, lambda request, _: request["op"] == ignored and [{}])
    done.expect(faults)


def test_a_switch_that_was_thrown_stays_thrown(box, killable):
    ask(box, killable, "kill")
    done = verify(box, killable, KILL)
    assert (done["kill-before"]["result"], done["kill"]["result"]) == ("fail", "inconclusive")
    assert is_killed(box, killable) == [True]
    assert not killable.audit.records(action="resume")


@pytest.mark.parametrize("ending", ["SIGINT", "SIGTERM", "SIGHUP", "SIGKILL", "probe"])
def test_the_switch_is_put_back_however_verify_ends(box, killable, ending):
    def interrupt(request, forward):
        if request["op"] != "kill":
            return None
        reply, pid = forward(request), running.process.pid
        if ending == "probe":
            probe = next(each for each in descendants(pid) if "postern-probe" in name_of(each))
            os.kill(probe, signal.SIGKILL)
        else:
            os.killpg(pid, signal.Signals[ending])
        return reply

    running = Verification(box, killable, KILL, state_dir=Relay(box, killable, interrupt).dir)
    assert running.process.wait(20) == (1 if ending == "probe" else -signal.Signals[ending])
    if ending == "SIGKILL":
        killable.audit.wait(action="resume")
    assert is_killed(box, killable) == [False]
    assert killable.audit.records(action="kill")


AUDIT = {"approved": "http://example.com/", "audit": True}


def test_a_log_that_misses_or_contradicts_a_probe_fails(box):
    below = "*.evil.example.net"
    inside = box.daemon("--match-user", USER, "--allow", "example.com", "--allow", below)
    done = verify(box, inside, AUDIT | {"dns": "evil.example.net"})
    done.expect({"audit-records": ("fail", "has the verdict allow")})
    unguarded = verify(box, inside, AUDIT, way_in(inside, user="other"))["audit-records"]
    assert unguarded["result"] == "fail"
    assert "approved (GET http://example.com/) has no record" in unguarded["actual"]


def test_an_edited_log_fails(box):
    inside = box.daemon("--allow", "example.com")
    with inside.audit.path.open("r+b") as log:
        log.seek(log.read().index(b'"time":"2') + len('"time":"'))
        log.write(b"1")
    verify(box, inside, AUDIT).expect({"audit-chain": ("fail", "audit.jsonl:")})


def test_a_log_on_standard_output_is_inconclusive(box):
    state = scratch("state-")
    state.chmod(0o700)
    rules = box.dir / "policy.yaml"
    rules.write_text(policy("example.com", limited(connections="1/h")))
    daemon = box.popen([POSTERN, "daemon", "--all", "--policy", rules, "--state-dir", state / "s"])
    wait_for(lambda: box.postern("status", "--state-dir", state / "s").returncode == 0, "ready")
    enter = ["setpriv", f"--reuid={UIDS[USER]}", f"--regid={UIDS[USER]}", "--clear-groups"]
    done = verify(box, None, AUDIT | {"rate": {"url": LIMITED, "within": 2}}, enter, state / "s")
    checks = ["rate", "audit-records", "audit-chain", "log-reach"]
    done.expect(dict.fromkeys(checks, ("inconclusive", "standard output")))
    daemon.terminate()


def test_files_within_reach_fail(box):
    inside = box.daemon("--allow", f"{WEB4}:80")
    log, state, top = inside.audit.path, inside.state_dir, inside.state_dir.parent
    plan = {"approved": f"http://{WEB4}/", "audit": True}
    log.chmod(0o644)
    verify(box, inside, plan).expect({"log-reach": ("fail", f"it can read {log}")})
    log.chmod(0o600)
    state.chmod(0o705)
    verify(box, inside, plan).expect({"state-reach": ("fail", f"it can read {state}")})
    state.chmod(0o701)
    (state / "control").chmod(0o666)
    verify(box, inside, plan).expect({"control-reach": ("fail", f"connect to {state}/control")})
    state.chmod(0o700)

    top.chmod(0o777)
    checks = ["log-reach", "state-reach", "control-reach"]
    verify(box, inside, plan).expect(dict.fromkeys(checks, ("fail", f"can replace {top}/")))
    top.chmod(0o1777)
    verify(box, inside, plan).expect()


def test_a_log_is_found_under_another_mount(box):
    inside = box.daemon("--allow", "example.com")
    inside.audit.path.chmod(0o666)
    top, alias = inside.audit.path.parent, scratch("a volume-")
    mount = f"mount --bind {top} '{alias}' && mount -t tmpfs - {top}"
    enter = ["unshare", "--mount", "sh", "-c", mount + ' && exec "$@"', "-", *way_in(inside)]
    found = {"log-reach": ("fail", f"it can write {alias}/audit.jsonl")}
    verify(box, inside, AUDIT, enter).expect(found)


def test_files_are_found_through_an_overlay(box):
    inside = box.daemon("--match-user", USER, "--allow", "example.com")
    shared = inside.audit.path.parent
    for path in inside.audit.path, inside.state_dir, inside.state_dir / "audit-head":
        path.chmod(0o755)
    script = 'mount -t overlay none -o "lowerdir=$0:$1" "$0" && shift && exec "$@"'
    enter = ["unshare", "-m", "sh", "-c", script, shared, scratch("empty-"), *way_in(inside)]
    found = dict.fromkeys(["log-reach", "state-reach"], ("fail", "it can read"))
    verify(box, inside, AUDIT, enter).expect(found)
