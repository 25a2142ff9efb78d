"""Requests to the supervisor and its worker: none waits for another, and failures stay small."""

import os
import select
import signal
import subprocess
from pathlib import Path

from controlling import CUT, Download, ask, frame, policy, reaches, receive, send
from guests import Guest
from probes import assert_talks, udp
from test_instances import AS_JOB, stopped

from lab import SPARE4, WEB4, wait_for

FAR = SPARE4[7]


def limit_descriptors(pid, count):
    owner = Path(f"/proc/{pid}").stat()
    command = ["prlimit", f"--nofile={count}:", f"--pid={pid}"]
    subprocess.run(command, user=owner.st_uid, group=owner.st_gid, check=True)


def test_a_sandbox_that_the_worker_cannot_serve_is_closed_alone_and_tried_again(lab, box):
    served, server = Guest(box, 1), udp(box.internet, FAR, 5000)
    daemon = box.daemon(
        "--interface", "tap*", "--workers=1", policy=policy(CUT, f"udp://{FAR}:5000")
    )
    download, worker = Download(lab, served, CUT), daemon.worker_pid()
    limit_descriptors(worker, 3)
    late = Guest(box, 2)
    assert "Too many open files" in daemon.audit.wait(action="problem", sandbox="tap2")["detail"]
    for guest in late, served:
        udp(guest, FAR).sendto(guest.link.encode(), (FAR, 5000))
    assert server.recv(9) == b"tap1"
    download.assert_whole()
    box.witness.clear()
    assert not reaches(late, CUT, "-m0.3", "--resolve", f"{CUT}:443:{WEB4}")
    assert not box.witness.packets(WEB4, syn=True)

    limit_descriptors(worker, 1024)
    wait_for(lambda: "problem" not in ask(box, daemon, "status")["sandboxes"][1], "tap2")
    assert reaches(late, CUT)
    udp(late, FAR).sendto(b"again", (FAR, 5000))
    assert server.recv(9) == b"again"
    assert daemon.worker_pid() == worker


def test_a_slow_worker_holds_up_only_the_replies_that_need_it(box):
    run = box.sandbox(policy=policy({"host": CUT, "inspect": True}))
    worker = run.worker_pid()
    os.kill(worker, signal.SIGSTOP)
    grant = send(box, run, {"op": "allow", "rule": "v4.example.com", "duration_ms": 60000})
    assert "CERTIFICATE" in receive(send(box, run, {"op": "ca"}))["certificate"]
    assert not select.select([grant], [], [], 0)[0]
    os.kill(worker, signal.SIGCONT)
    assert receive(grant)["rule"] == "v4.example.com"
    assert reaches(run, "v4.example.com") and run.worker_pid() == worker


def test_records_that_a_worker_never_read_are_logged_once_and_in_order(box):
    run = box.sandbox()
    worker = run.worker_pid()
    os.kill(worker, signal.SIGSTOP)
    hosts = [f"n{number}.example.com" for number in range(20)]
    grants = [send(box, run, {"op": "allow", "rule": host, "duration_ms": 60000}) for host in hosts]
    receive(send(box, run, {"op": "ca"}))
    os.kill(worker, signal.SIGKILL)
    assert [receive(grant)["rule"] for grant in grants] == hosts
    run.stop()
    assert [each["grant"] for each in run.audit.records(action="grant")] == hosts


def test_a_request_of_the_wrong_type_does_nothing(box):
    run = box.sandbox("--allow", CUT)
    ask(box, run, "kill")
    for body in {"op": "resume", "sandbox": 7}, {"op": "resume", "only": "x"}, {"op": "open"}:
        assert "does not know this request" in receive(send(box, run, body))["refusal"]
    assert ask(box, run, "status")["killed"]
    assert receive(send(box, run, {"op": "resume"}))["resumed"] == ["run"]


def test_a_request_may_come_in_pieces(box):
    run = box.sandbox()
    client = send(box, run)
    for byte in frame({"op": "status"}):
        client.send(bytes([byte]))
        assert "refusal" in receive(send(box, run, {"op": "ca"}))
    assert receive(client)["ready"]


def test_a_kill_from_a_sandbox_does_not_disturb_a_stopped_run(box):
    listener = box.internet.listen(FAR, 5000)
    run = box.sandbox("--allow", f"{FAR}:5000", **AS_JOB)
    stream = run.connect(FAR, 5000)
    origin = box.internet.accept(listener)
    with stopped(run, run.command_pid()):
        client = send(run, run, {"op": "kill"})
    assert "in the sandbox run" in receive(client)["refusal"]
    assert_talks(stream, origin)


def test_a_damaged_ledger_stops_the_start_before_anything_passes(box):
    first = box.daemon("--allow", CUT)
    first.stop()
    (first.state_dir / "budgets").write_bytes(b"x" * 256)
    done = box.postern("daemon", "--all", "--allow", CUT, "--state-dir", first.state_dir)
    assert done.returncode == 1 and "budgets: it is damaged" in done.stderr
    assert "ready" not in done.stderr


def test_more_requests_than_the_channel_holds_arrive_with_their_descriptors(box):
    daemon = box.daemon("--interface", "tap*", "--workers=1", "--allow", CUT)
    worker = daemon.worker_pid()
    os.kill(worker, signal.SIGSTOP)
    box.ip(*(f"link add tapx{n} type veth peer name tapy{n}" for n in range(150)))
    last = Guest(box, 1, ipv6=False)
    receive(send(box, daemon, {"op": "ca"}))  # The supervisor has seen the links by now.
    os.kill(worker, signal.SIGCONT)
    daemon.audit.wait_many(301, action="add")
    assert reaches(last, CUT) and daemon.worker_pid() == worker
    daemon.kill_worker()
    assert reaches(last, CUT)
    assert len(ask(box, daemon, "kill")["killed"]) == 301
    assert not reaches(last, CUT)
