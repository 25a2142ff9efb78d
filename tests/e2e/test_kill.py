"""The kill switch, and who may use the control socket."""

import contextlib
import os
import select
import signal
import socket
import subprocess
import urllib.request

import pytest
from controlling import CUT, KEPT, Download, ask, each_kind, operate, policy, reaches, rule, send
from guests import Guest
from http2_client import Http2Client
from inspecting import SCRIPTED, ScriptedOrigin
from probes import NXDOMAIN, assert_cut, assert_talks, question, rcode, udp

from lab import DNS4, SPARE4, USER, WEB4, wait_for
from lab.netns import scratch
from lab.postern import binary, children, name_of
from lab.scripted_dns import ScriptedDns

FAR = SPARE4[7]
TAPS = "--interface", "tap*"


@each_kind
def test_kill_cuts_a_download_and_resume_opens_again(lab, box, guard, kind):
    inside = guard(policy=policy(rule(kind, CUT)))
    download = Download(lab, inside, CUT, kind)
    assert ask(box, inside, "kill")["warnings"] == []
    status = ask(box, inside, "status")
    assert (status["killed"], status["ready"], status["connections"]) == (True, True, 0)
    download.assert_cut()
    inside.audit.wait(event="close", reason="killed")
    ask(box, inside, "resume")
    Download(lab, inside, CUT, kind).assert_whole()
    for action in "kill", "resume":
        inside.audit.wait(event="control", action=action, uid=0, user="root")


def test_nothing_leaves_once_kill_returns_whatever_is_reloaded_or_granted(lab, box, guard):
    server, listener = udp(box.internet, FAR, 5000), box.internet.listen(FAR, 5000)
    inside = guard(policy=policy(CUT, f"udp://{FAR}:5000", f"{FAR}:5000"))
    client, stream = udp(inside, FAR), inside.connect(FAR, 5000)
    assert_talks(stream, box.internet.accept(listener))
    client.sendto(b"before", (FAR, 5000))
    assert server.recv(9) == b"before"

    operate(box, inside, "kill", check=True)
    ask(box, inside, "reload")
    assert "stays so" in ask(box, inside, "allow", KEPT, "--for", "1m")["warnings"][0]
    box.witness.clear()
    with contextlib.suppress(PermissionError):
        client.sendto(b"after", (FAR, 5000))
    assert_cut(stream)
    assert [rcode(udp(inside, DNS4), name) for name in (CUT, KEPT)] == [NXDOMAIN] * 2
    assert not reaches(inside, CUT, "--resolve", f"{CUT}:443:{WEB4}")
    for event in "dns", "connect", "packet":
        inside.audit.wait(event=event, verdict="deny", reason="killed")
    assert not any(box.witness.packets(address) for address in (FAR, WEB4, DNS4))
    assert "KILLED" in operate(box, inside, "status", check=True).stdout
    ask(box, inside, "resume")
    client.sendto(b"again", (FAR, 5000))
    assert server.recv(9) == b"again"
    assert reaches(inside, KEPT)


def test_a_question_in_flight_is_not_sent_again(box, guard):
    silent = ScriptedDns(box.internet, FAR, lambda query: [])
    inside = guard("--resolver", FAR, policy=policy(CUT, KEPT))
    client = udp(inside, DNS4)
    for name in CUT, KEPT:
        client.sendto(question(name), (DNS4, 53))

    def asked(name):
        return sum(str(query.q.qname) == f"{name}." for query in silent.queries)

    wait_for(lambda: asked(CUT) and asked(KEPT), "both questions")
    inside.policy.write_text(policy(KEPT))
    ask(box, inside, "reload")
    assert client.recv(512)[3] & 15 == NXDOMAIN
    cut, kept = asked(CUT), asked(KEPT)
    wait_for(lambda: asked(KEPT) > kept, "the allowed question again")
    ask(box, inside, "kill")
    assert client.recv(512)[3] & 15 == NXDOMAIN
    assert asked(CUT) == cut


def test_a_kill_outlives_a_restart_with_no_open_moment(box, guard):
    options = "--allow", CUT, "--allow", f"udp://{FAR}:5000"
    first = guard(*options)
    ask(box, first, "kill")
    first.stop()
    again = guard(*options, "--state-dir", first.state_dir)
    assert "killed, until `postern resume`" in again.stderr()
    with contextlib.suppress(PermissionError):
        udp(again, FAR).sendto(b"secret", (FAR, 5000))
    assert not reaches(again, CUT)
    assert not box.witness.packets(FAR) and not box.witness.packets(DNS4)
    ask(box, again, "resume")
    again.stop()
    assert reaches(guard(*options, "--state-dir", first.state_dir), CUT)


def test_a_killed_daemon_is_healthy(box):
    daemon = box.daemon("--metrics", "127.0.0.1:9400")
    ask(box, daemon, "kill")
    with box.call(urllib.request.urlopen, "http://127.0.0.1:9400/healthz") as answer:
        assert answer.status == 200


def test_one_guest_is_killed_beside_another(lab, box):
    one, two = Guest(box, 1), Guest(box, 2)
    options = *TAPS, "--allow", CUT, "--allow", f"udp://{FAR}:5000"
    daemon, server = box.daemon(*options), udp(box.internet, FAR, 5000)
    cut, kept = Download(lab, one, CUT), Download(lab, two, CUT)
    assert ask(box, daemon, "kill", "--sandbox", "tap1")["killed"] == ["tap1"]
    for guest in one, two:
        udp(guest, FAR).sendto(guest.link.encode(), (FAR, 5000))
    assert server.recv(9) == b"tap2"
    cut.assert_cut()
    kept.assert_whole()
    daemon.audit.wait(action="kill", sandbox="tap1")
    assert "no sandbox named tap3" in operate(box, daemon, "kill", "--sandbox", "tap3").stderr

    daemon.stop()
    daemon = box.daemon(*options, "--state-dir", daemon.state_dir)
    assert reaches(two, CUT) and not reaches(one, CUT)
    box.ip("link delete tap1")
    successor = Guest(box, 3, name="tap1")
    wait_for(lambda: reaches(successor, CUT), "the new tap1")
    assert not list(daemon.state_dir.glob("killed*"))


def test_a_kill_for_all_covers_later_guests_and_only_a_resume_for_all_ends_it(box):
    daemon = box.daemon(*TAPS, "--allow", CUT)
    ask(box, daemon, "kill")
    guest = Guest(box, 1)
    daemon.audit.wait(action="add", sandbox="tap1")
    done = operate(box, daemon, "resume", "--sandbox", "tap1")
    assert done.returncode == 1 and "every sandbox is killed" in done.stderr
    assert not reaches(guest, CUT) and not box.witness.packets(DNS4)
    ask(box, daemon, "kill", "--sandbox", "tap1")
    assert ask(box, daemon, "resume")["resumed"] == ["tap1"]
    assert reaches(guest, CUT)


@pytest.mark.parametrize("how", [signal.SIGSTOP, signal.SIGKILL], ids=["stalled", "dead"])
def test_kill_needs_no_worker(lab, box, how):
    daemon = box.daemon("--allow", CUT)
    download = Download(lab, daemon, CUT)
    daemon.expect_exit()
    os.kill(daemon.worker_pid(), how)
    assert ask(box, daemon, "kill")["leaks"] == []
    download.assert_cut()
    daemon.audit.wait(action="kill", user="root")
    assert not reaches(daemon, CUT)


def test_a_kill_is_logged_though_postern_stops_before_it_has_a_worker(box):
    daemon = box.daemon()
    for _ in range(8):  # The pause before the next worker grows to five seconds.
        daemon.kill_worker()
    daemon.expect_exit()
    os.kill(daemon.worker_pid(), signal.SIGKILL)
    assert "waits for the worker" in ask(box, daemon, "kill")["warnings"][0]
    daemon.stop()
    assert [each["action"] for each in daemon.audit.records()[-2:]] == ["kill", "stop"]


def test_kill_does_not_wait_behind_a_call_to_a_stalled_worker(box):
    daemon = box.daemon()
    daemon.expect_exit()
    os.kill(daemon.worker_pid(), signal.SIGSTOP)
    with send(box, daemon, {"op": "status"}):
        assert ask(box, daemon, "kill", timeout=8)["leaks"] == []  # A call is given 10 s.


def test_a_stalled_worker_of_another_user_is_ended_without_cap_kill(lab, box):
    state = "--state-dir", box.dir / "state"
    bounded = "setpriv", "--bounding-set=-all,+net_admin,+setuid,+setgid,+dac_override"
    daemon = box.popen([*bounded, binary(), "daemon", "--all", "--allow", CUT, *state])
    wait_for(lambda: box.postern("status", *state).returncode == 0, "the daemon")
    download = Download(lab, box, CUT)
    [worker] = (pid for pid in children(daemon.pid) if name_of(pid) == "postern-worker")
    assert os.stat(f"/proc/{worker}").st_uid != 0
    os.kill(worker, signal.SIGSTOP)
    box.postern("kill", *state, check=True)
    download.assert_cut()


@pytest.mark.parametrize("inodes", [False, True], ids=["no-space", "no-inodes"])
def test_kill_works_on_a_full_disk(lab, box, inodes):
    disk = scratch("disk-")
    box.run(["mount", "-t", "tmpfs", "-o", "size=256k,nr_inodes=32", "disk", disk], check=True)
    box.cleanup.callback(box.run, ["umount", "-l", disk])
    files = "--state-dir", disk / "state", "--audit", disk / "log"
    daemon = box.daemon("--allow", CUT, *files)
    download = Download(lab, daemon, CUT)
    with contextlib.suppress(OSError):
        (disk / "filler").write_bytes(bytes(1 << 20))
    with contextlib.suppress(OSError):
        for number in range(32 * inodes):
            (disk / str(number)).touch()
    while not ask(box, daemon, "status")["log"]["error"]:
        ask(box, daemon, "reload")
    warnings = str(ask(box, daemon, "kill")["warnings"])
    assert "the log cannot be written" in warnings
    assert ("could not be stored" in warnings) == inodes
    download.assert_cut()
    (disk / "filler").unlink()
    daemon.audit.wait(action="kill")


def test_a_command_that_stops_itself_and_so_postern_keeps_no_grant_alive(box):
    stopper = "sh -c 'read line; kill -STOP $$; exec cat'"
    run = box.sandbox(reader=stopper, start_new_session=False, process_group=0)
    ask(box, run, "allow", CUT, "--for", "10m")
    assert reaches(run, CUT)
    print(file=run.process.stdin, flush=True)
    os.waitid(os.P_PID, run.process.pid, os.WSTOPPED)
    box.witness.clear()
    try:
        assert not reaches(run, CUT, "-m1") and not box.witness.packets(WEB4)
    finally:
        run.process.send_signal(signal.SIGCONT)
    assert reaches(run, CUT)


def test_a_command_that_blocks_standard_error_does_not_hold_up_a_kill(box):
    state = "--state-dir", box.dir / "state"
    filler = "head -c 65536 /dev/zero >&2; echo full; exec cat"
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    run = box.popen([binary(), "run", *state, "--", "sh", "-c", filler], user=USER, **pipes)
    assert run.stdout.readline() == "full\n"
    assert "wide" in box.postern("allow", "*", "--for", "1m", *state, timeout=10).stderr
    box.postern("kill", *state, check=True)


def test_silent_and_slow_clients_do_not_hold_up_a_kill(box):
    daemon = box.daemon()
    with contextlib.ExitStack() as clients:
        for number in range(100):
            client = clients.enter_context(socket.socket(socket.AF_UNIX))
            client.connect(str(daemon.state_dir / "control"))
            with contextlib.suppress(BrokenPipeError):
                client.send(b"\x09" * (number % 2))
        assert ask(box, daemon, "kill")["killed"] == ["all"]


def assert_only_reports(instance, start, cause):
    """`start` runs a command as the caller in question."""
    for command in "resume", "kill", "reload", "down", "approvals", "allow * --for 1m":
        done = start([binary(), *command.split(), "--state-dir", instance.state_dir])
        assert done.returncode == 1 and cause in done.stderr, command
    assert start([binary(), "status", "--state-dir", instance.state_dir]).returncode == 0
    instance.audit.wait(event="tamper", action="control-refused")


@pytest.mark.parametrize(
    "wrapper",
    [["setpriv", "--bounding-set=-net_admin"], ["unshare", "--map-root-user", "--net"]],
    ids=["container", "user-namespace"],
)
def test_root_without_net_admin_over_the_daemon_can_only_read(box, wrapper):
    daemon = box.daemon("--allow", CUT)
    ask(box, daemon, "kill")
    assert_only_reports(daemon, lambda command: box.run([*wrapper, *command]), "CAP_NET_ADMIN")
    assert box.run([*wrapper, binary(), "ca", "--state-dir", daemon.state_dir]).returncode == 0
    assert not reaches(daemon, CUT)
    box.internet.run([binary(), "resume", "--state-dir", daemon.state_dir], check=True)
    assert reaches(daemon, CUT)


def test_a_matched_user_can_only_read(box):
    daemon = box.daemon("--match-user", "root")
    assert_only_reports(daemon, box.run, "in the sandbox root")


def test_a_run_is_controlled_by_its_user_but_from_no_sandbox(box):
    run, other = box.sandbox("--allow", CUT), box.sandbox()
    ask(box, run, "kill", user=USER)
    run.audit.wait(action="kill", user=USER)
    assert_only_reports(run, run.run, "in the sandbox run")
    assert_only_reports(run, other.run, "CAP_NET_ADMIN")
    assert not reaches(run, CUT)
    run.stop()
    assert "`postern resume` ends a kill" in run.stderr()


def test_kill_fails_where_nothing_runs(box):
    done = box.postern("kill", "--state-dir", scratch("state-"))
    assert done.returncode == 1 and "not running" in done.stderr


def test_a_kill_drops_what_the_kernel_still_holds_for_an_http2_origin(lab, box, guard):
    scripted = ScriptedOrigin(lab, box)
    scripted.context.set_alpn_protocols(["h2"])
    inside = guard(policy=policy({"host": SCRIPTED, "inspect": True}))
    Http2Client(inside, SCRIPTED).request("PUT", "/", end=False)
    origin = scripted.accept()
    inside.audit.wait(event="request", verdict="allow")
    ask(box, inside, "kill")
    # After a plain close, the kernel would go on sending until its queue was empty.
    ending = select.poll()
    ending.register(origin, select.POLLRDHUP)
    ((_, events),) = ending.poll(10000)
    assert events & select.POLLERR
