"""Includes that guests share, and the worker's thread that compiles them."""

import contextlib
import ctypes
import os
from pathlib import Path

from controlling import CUT, KEPT, Download, ask, policy, reaches
from guests import Guest
from probes import assert_cut, assert_talks

from lab import PATIENCE_S, SPARE4, WEB4
from lab.postern import binary

FAR = SPARE4[7]
PTRACE_DETACH, PTRACE_SEIZE, PTRACE_INTERRUPT, WAIT_ALL = 17, 0x4206, 0x4207, 0x40000000


def threads(pid):
    return [int(each) for each in os.listdir(f"/proc/{pid}/task")]


@contextlib.contextmanager
def compiler_stopped(instance):
    """Every compile lasts until the end of the block."""
    worker = instance.worker_pid()
    [thread] = set(threads(worker)) - {worker}
    ptrace = ctypes.CDLL(None).ptrace
    for request in PTRACE_SEIZE, PTRACE_INTERRUPT:
        assert ptrace(request, thread, None, None) == 0
    os.waitpid(thread, WAIT_ALL)
    try:
        yield
    finally:
        ptrace(PTRACE_DETACH, thread, None, None)


def test_every_thread_of_the_worker_is_confined(guard):
    worker = guard().worker_pid()
    assert len(threads(worker)) == 2
    for thread in threads(worker):
        status = Path(f"/proc/{worker}/task/{thread}/status").read_text()
        for line in "Seccomp:\t2", "NoNewPrivs:\t1", f"CapPrm:\t{0:016}":
            assert line in status


def test_traffic_and_a_kill_do_not_wait_for_a_compile_but_reload_and_resume_do(lab, box):
    listener = box.internet.listen(FAR, 5000)
    daemon = box.daemon(policy=policy(CUT, f"{FAR}:5000"))
    stream = daemon.connect(FAR, 5000), box.internet.accept(listener)

    def begin(command):
        process = box.popen([binary(), command, "--state-dir", daemon.state_dir])
        daemon.audit.wait(action=command)
        return process

    with compiler_stopped(daemon):
        daemon.policy.write_text(policy(KEPT))
        reload = begin("reload")
        assert_talks(*stream)
        assert reaches(daemon, CUT)
        lab.web.log.wait(host=CUT)

        assert ask(box, daemon, "kill")["warnings"] == []
        assert_cut(stream[0])
        resume = begin("resume")
        assert not reaches(daemon, CUT, "--resolve", f"{CUT}:443:{WEB4}")
        assert (reload.poll(), resume.poll()) == (None, None)
    assert (reload.wait(PATIENCE_S), resume.wait(PATIENCE_S)) == (0, 0)
    assert not reaches(daemon, CUT, "--resolve", f"{CUT}:443:{WEB4}")
    assert reaches(daemon, KEPT)
    assert [each["host"] for each in lab.web.log.wait_many(2)] == [CUT, KEPT]


def test_a_resume_opens_no_policy_that_was_replaced_during_the_kill(lab, box):
    listener, daemon = box.internet.listen(FAR, 5000), box.daemon(policy=policy(KEPT))

    def begin(command, count):
        process = box.popen([binary(), command, "--state-dir", daemon.state_dir])
        daemon.audit.wait_many(count, action=command)
        return process

    with compiler_stopped(daemon):
        daemon.policy.write_text(policy(f"{FAR}:5000"))
        waiting = [begin("reload", 1)]
        ask(box, daemon, "kill")
        # So many rules that this compile leaves time to connect under the one before.
        daemon.policy.write_text(policy(KEPT, *(f"h{n}.example.com" for n in range(50_000))))
        waiting += [begin("reload", 2), begin("resume", 1)]
    while any(each.poll() is None for each in waiting):
        with contextlib.suppress(ConnectionError), daemon.connect(FAR, 5000) as client:
            client.sendall(b"\0" * 16)
    assert not box.witness.packets(FAR)
    daemon.policy.write_text(policy(f"{FAR}:5000"))
    ask(box, daemon, "reload")
    assert_talks(daemon.connect(FAR, 5000), box.internet.accept(listener))


def test_a_shared_include_follows_reloads_grants_and_restarts_in_every_guest(lab, box):
    shared, policies = box.dir / "shared.yaml", box.dir / "policies"
    policies.mkdir()
    shared.write_text(policy(CUT))
    (policies / "tap1.yaml").write_text(policy(include=["../shared.yaml"]))
    (policies / "tap2.yaml").write_text(policy(include=["../shared.yaml"], deny=[KEPT]))
    guests = Guest(box, 1), Guest(box, 2)
    daemon = box.daemon("--interface", "tap*", "--policy-dir", policies)
    downloads = [Download(lab, guest, CUT) for guest in guests]

    def reached():
        return [[host for host in (CUT, KEPT) if reaches(guest, host)] for guest in guests]

    shared.write_text(policy(KEPT))
    ask(box, daemon, "reload")
    for download in downloads:
        download.assert_cut()
    assert reached() == [[KEPT], []]
    ask(box, daemon, "allow", CUT, "--for", "1m", "--sandbox", "tap2")
    shared.write_text(policy("*"))
    daemon.kill_worker()
    assert reached() == [[KEPT], [CUT]]

    hashes = {each["name"]: each["policy"] for each in ask(box, daemon, "status")["sandboxes"]}
    for name, rule in ("tap1", f"{policies}/../shared.yaml:1"), ("tap2", f"grant {CUT}"):
        daemon.audit.wait(event="connect", sandbox=name, rule=rule, policy=hashes[name])
