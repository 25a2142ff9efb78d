"""The audit log: chained, written first, bounded, and only ever text."""

import fcntl
import hashlib
import json
import os
import socket
import subprocess

import pytest
from controlling import operate
from evidence import joined, verify

from lab import EVIL4, SPARE4, WEB4, wait_for

CURL = ["curl", "-fsS", "https://example.com/"]


def assert_chained(lines):
    previous = "0" * 64
    for seq, line in enumerate(lines, 1):
        record = json.loads(line)
        assert (record["v"], record["seq"], record["prev"]) == (1, seq, previous)
        assert {"time", "event", "policy"} <= record.keys()
        previous = hashlib.sha256(line.encode()).hexdigest()


def test_the_log_is_chained_from_its_first_record(guard):
    inside = guard("--allow", "example.com")
    inside.run(CURL, check=True)
    inside.run("curl https://evil.example.net/")
    inside.stop()
    assert_chained(inside.audit.lines())
    opened, closed = inside.audit.wait(event="connect"), inside.audit.wait(event="close")
    assert (opened["host"], opened["port"], opened["protocol"]) == ("example.com", 443, "tls")
    assert opened["rule"] == "--allow example.com"
    assert closed["conn"] == opened["conn"]
    assert closed["bytes_up"] > 0 < closed["bytes_down"]


@pytest.mark.parametrize("fault", ["removed", "edited"])
def test_a_live_log_whose_end_was_changed_stays_broken(box, fault):
    daemon = box.daemon("--allow", "example.com")
    for action in "kill", "resume":
        operate(box, daemon, action, check=True)
    *kept, last = daemon.audit.lines()
    forged = [last.replace('"root"', '"nobody"')] if fault == "edited" else []
    daemon.audit.path.write_text(joined(kept + forged))
    daemon.run(CURL, check=True)
    daemon.stop()
    assert verify(box, daemon.audit.path)["fault"]["kind"] == fault


def test_two_runs_share_one_chain(box):
    first = box.sandbox("--allow", "example.com")
    second = box.sandbox("--allow", "example.com", "--audit", first.audit.path)
    burst = ["curl", "-fsSZo/dev/null", "-HConnection: close", "http://example.com/[1-100]"]
    for client in [inside.popen(burst) for inside in (first, second)]:
        assert client.wait(30) == 0
    first.audit.wait_many(200, event="close")
    assert_chained(first.audit.lines())


def test_the_chain_goes_on_after_a_torn_line(box):
    first = box.daemon("--allow", "example.com")
    first.stop()
    whole, torn = len(first.audit.lines()), '{"v":1,"seq":99,"ti'
    with first.audit.path.open("a") as log:
        log.write(torn)
    box.daemon("--allow", "example.com", "--audit", first.audit.path)
    record = json.loads(wait_for(lambda: first.audit.lines()[whole + 1 :])[0])
    assert record["seq"] == whole + 1
    assert record["prev"] == hashlib.sha256(torn.encode()).hexdigest()
    text = first.audit.path.read_text()
    report = verify(box, "-", input=text)
    assert (report["ok"], report["torn"], report["unlinked"]) == (True, 1, None)
    fault = verify(box, "-", input=text.replace('"stop"', '"start"'))["fault"]
    assert (fault["kind"], fault["line"]) == ("edited", whole)


@pytest.mark.parametrize("torn_file", [None, "audit.1", "audit.jsonl"])
def test_the_chain_goes_on_over_kills_restarts_and_a_rotation_while_stopped(box, torn_file):
    path, rotated = box.dir / "audit.jsonl", box.dir / "audit.1"
    arguments = ["--allow", "example.com", "--audit", path, "--state-dir", box.dir / "state"]

    def live():
        inside = box.daemon(*arguments)
        inside.kill_worker()
        inside.run(CURL, check=True)
        status = json.loads(box.postern("status", "--json", *arguments[-2:]).stdout)
        inside.stop()
        return status["log"]["head"]

    head = live()
    live()
    path.rename(rotated)
    if torn_file:
        with (box.dir / torn_file).open("a") as log:
            log.write('{"v":1,"se')
    live()
    report = verify(box, rotated, path, "--head", head)
    assert (report["ok"], report["first_seq"], report["torn"]) == (True, 1, bool(torn_file))
    alone = verify(box, path)
    assert (alone["ok"], alone["mid_chain"]) == (True, True)
    assert verify(box, path, rotated)["fault"]["kind"] == "reordered"


def echo(peer):
    while data := peer.recv(100):
        peer.sendall(data)


def test_a_blocked_log_stalls_new_decisions_and_no_live_stream(box):
    box.internet.serve(SPARE4[0], 7, echo)
    inside = box.daemon("--allow", f"{SPARE4[0]}:7")
    live = inside.connect(SPARE4[0], 7)
    live.sendall(b"a")
    assert live.recv(1) == b"a"
    with inside.audit.path.open() as log:
        fcntl.flock(log, fcntl.LOCK_EX)
        box.witness.clear()
        new = inside.connect(SPARE4[0], 7)
        new.sendall(b"b")
        for _ in range(50):
            live.sendall(b"c")
            assert live.recv(1) == b"c"
        assert not box.witness.packets(SPARE4[0], syn=True)
    assert new.recv(1) == b"b"


def test_a_full_disk_denies_until_there_is_room(lab, box, guard):
    disk = box.dir / "disk"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64k", "tmpfs", disk], check=True)
    box.cleanup.callback(subprocess.run, ["umount", "-l", disk], check=True)
    box.internet.serve(SPARE4[0], 7, echo)
    rules = ["--allow", "example.com", "--allow", "*.example.com", "--allow", f"{SPARE4[0]}:7"]
    inside = guard(*rules, "--audit", disk / "audit.jsonl")
    live = inside.connect(SPARE4[0], 7)
    live.sendall(b"a")
    assert live.recv(1) == b"a"
    request = ["curl", "-s", "--resolve", f"example.com:80:{WEB4}", "http://example.com/"]
    assert "hello" in inside.run(request).stdout
    with pytest.raises(OSError, match="No space"):
        (disk / "filler").write_bytes(bytes(1 << 20))
    wait_for(lambda: "audit-unavailable" in inside.run(request).stdout, "the last page to fill")
    box.witness.clear()
    assert "audit-unavailable" in inside.run(request).stdout
    assert inside.run([*CURL, "--resolve", f"example.com:443:{WEB4}"]).returncode != 0
    assert inside.run(f"curl http://{SPARE4[0]}:7/").returncode != 0
    assert inside.run("getent hosts unlogged.wild.example.com").returncode != 0
    live.sendall(b"b")
    assert live.recv(1) == b"b"
    assert not box.witness.packets(WEB4, syn=True)
    assert not box.witness.packets(SPARE4[0], syn=True)
    assert "unlogged" not in str(lab.dns.queries())
    os.unlink(disk / "filler")
    wait_for(lambda: "hello" in inside.run(request).stdout, "service to return")
    inside.audit.wait(verdict="deny", reason="audit-unavailable")
    assert_chained(inside.audit.lines())


@pytest.mark.parametrize("distinct", [False, True], ids=["repeats", "distinct"])
def test_a_flood_of_denials_is_folded_and_still_adds_up(box, distinct):
    inside = box.daemon("--allow", "example.com")
    for number in range(1500):
        with inside.call(socket.create_connection, (EVIL4, 80)) as client:
            client.sendall(b"GET /%d HTTP/1.1\r\nHost: a.example\r\n\r\n" % (number * distinct))
            assert client.recv(12) == b"HTTP/1.1 403"
    inside.stop()
    denials = inside.audit.records(event="request", verdict="deny")
    assert sum(record.get("count", 1) for record in denials) == 1500
    assert len(denials) < (1000 if distinct else 100)


def test_workload_text_stays_text(box):
    inside = box.daemon("--allow", "example.com")
    path = '/"},{"verdict":"allow\\u001b'
    inside.run(["curl", "-g", "--request-target", path, f"http://{EVIL4}/"])
    assert inside.audit.wait(event="request", verdict="deny")["path"] == path
    assert inside.audit.path.read_text().isascii()


def test_the_chain_goes_on_in_a_new_file_after_rotation(box):
    inside = box.daemon("--allow", "example.com")
    inside.run(CURL, check=True)
    rotated = inside.audit.path.rename(box.dir / "audit.1")
    wait_for(lambda: inside.run(CURL, check=True) and inside.audit.lines(), "the new file")
    inside.stop()
    assert_chained(rotated.read_text().splitlines() + inside.audit.lines())


def test_the_policy_is_not_taken_for_the_log(box):
    (path := box.dir / "policy.yaml").write_text("version: 1\n")
    done = box.postern("daemon", "--all", "--policy", path, "--audit", "./policy.yaml")
    assert "is a file of the policy" in done.stderr and done.returncode != 0
    assert path.read_text() == "version: 1\n"
