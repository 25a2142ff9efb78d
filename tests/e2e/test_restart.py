"""`postern restart` cuts nothing, and nothing that outlives a stop makes allowed traffic fail."""

import contextlib
import itertools
import os
import select
import shutil
import signal
import socket
import threading
import time

import pytest
from controlling import Download, ask, each_kind, held, operate, policy, reaches, rule, send
from guests import Guest
from preloading import preload
from probes import NOERROR, assert_talks, rcode, udp
from streams import get, hello, read, response

from lab import DNS4, EVIL4, MIRROR4, PATIENCE_S, SPARE4, WEB4, wait_for
from lab.node import Node
from lab.postern import binary, children, name_of

ORIGIN = SPARE4[1]
STREAM = f"{ORIGIN}:7000"
TAPS = "--interface", "tap*"


def restart(box, daemon, *options):
    operate(box, daemon, "restart", *options, check=True)


def stream(box, inside, listener):
    return inside.connect(ORIGIN, 7000), box.internet.accept(listener)


def listen_raw(box, address):
    protocols = socket.IPPROTO_TCP, socket.IPPROTO_UDP
    made = [box.internet.call(socket.socket, socket.AF_INET, socket.SOCK_RAW, p) for p in protocols]
    for each in made:
        box.cleanup.enter_context(each).bind((address, 0))
        while select.select([each], [], [], 0)[0]:  # What came before it was bound.
            each.recv(1)
    return made


def assert_reset(*ends):
    for end in ends:
        with pytest.raises(ConnectionResetError):
            end.recv(1)


def deploy(box, kind, text, *options):
    """The daemon, and a namespace that it filters by that policy."""
    if kind == "pod":
        node = Node(box)
        node.write("agents", text)
        return node.daemon(*options), node.pod("agents")
    if kind == "guest":
        guest = Guest(box, 1)
        return box.daemon(*TAPS, *options, policy=text), guest
    daemon = box.daemon(*options, policy=text)
    return daemon, daemon


each_deployment = pytest.mark.parametrize("kind", ["all", "guest", "pod"])


@each_deployment
def test_streams_and_a_download_come_through_ten_restarts_and_nothing_else(box, kind):
    daemon, inside = deploy(box, kind, policy(STREAM, "example.com"))
    listener = box.internet.listen(ORIGIN, 7000)
    streams = [stream(box, inside, listener) for _ in range(100)]
    taker, giver = stream(box, inside, listener)
    # A gigabyte would be too much for the witness. These get every packet to one address.
    evil, allowed = listen_raw(box, EVIL4), listen_raw(box, WEB4)
    block, done, turns = os.urandom(1 << 20), threading.Event(), threading.Semaphore(0)

    def give():
        """A tenth flows during each restart."""
        for number in range(1000):
            if number % 100 == 0:
                assert turns.acquire(timeout=6 * PATIENCE_S)
            giver.sendall(number.to_bytes(4, "big") + block)
            time.sleep(0.002)
        giver.close()

    def take():
        taker.settimeout(6 * PATIENCE_S)
        for number in itertools.count():
            if read(taker, 4 + len(block)) != number.to_bytes(4, "big") + block:
                return number

    def insist():
        for tries in itertools.count():
            with contextlib.suppress(OSError), socket.create_connection((EVIL4, 7000), 1) as client:
                client.sendall(hello("evil.example.net"))
            with contextlib.suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as sender:
                sender.sendto(b"secret", (EVIL4, 7000))
            if done.wait(0.001):
                return tries

    jobs = [box.internet.spawn(give), inside.spawn(take), inside.spawn(insist)]
    try:
        for _ in range(10):
            turns.release()
            restart(box, daemon)
            streams.append(stream(box, inside, listener))
            for ends in streams:
                assert_talks(*ends)
            assert "hello" in get(inside, "example.com")
    finally:
        done.set()
    assert [job.result(6 * PATIENCE_S) for job in jobs][1] == 1000
    assert jobs[2].result() > 10
    assert select.select(evil + allowed, [], [], 0)[0] == allowed[:1]

    for end in itertools.chain(*streams):
        end.close()
    taker.close()
    wait_for(lambda: not ask(box, daemon, "status")["draining"], "the earlier workers to end")
    daemon.stop()
    box.postern("log", "verify", daemon.audit.path, check=True)
    assert len(daemon.audit.records(action="restart")) == 10
    numbers = [each["conn"] for each in daemon.audit.records(event="close")]
    assert len(numbers) == len(set(numbers)) >= 121


@each_kind
def test_each_kind_of_download_goes_on(lab, box, kind):
    daemon = box.daemon(policy=policy(rule(kind, "example.com")))
    download = Download(lab, daemon, "example.com", kind)
    restart(box, daemon)
    download.assert_whole()
    wait_for(lambda: len(children(daemon.process.pid)) == 2, "one worker and its marker")


@pytest.mark.parametrize("how", ["kill", "kill one", "reload", "removal", "time", "stop"])
def test_a_worker_that_drains_still_obeys(box, how):
    env, shifts = preload(box, "shifted_clock")
    guest = Guest(box, 1)
    daemon = box.daemon(*TAPS, policy=policy(STREAM), env=env)
    ends = stream(box, guest, box.internet.listen(ORIGIN, 7000))
    restart(box, daemon, "--drain", "10m")
    restart(box, daemon)
    assert_talks(*ends)
    if how.startswith("kill"):
        operate(box, daemon, "kill", *["--sandbox", "tap1"] * (how != "kill"), check=True)
    elif how == "reload":
        daemon.policy.write_text(policy("example.com"))
        operate(box, daemon, "reload", check=True)
    elif how == "removal":
        box.ip("link delete tap1")
        ends = ends[1:]
    elif how == "time":
        shifts.cast("q")[1] += 11 * 60
    elif how == "stop":
        daemon.stop()
    assert_reset(*ends)


def test_kills_grants_budgets_and_held_requests_carry_over(box):
    asking = {"host": "mirror.example.com", "methods": ["GET"], "ask": True}
    guest, killed = Guest(box, 1), Guest(box, 2)
    daemon = box.daemon(*TAPS, policy=policy(asking, limits={"connections": "3/h"}))
    operate(box, daemon, "allow", "example.com", "--for", "1h", check=True)
    operate(box, daemon, "kill", "--sandbox", "tap2", check=True)
    trust = "--cacert", daemon.bundle
    assert reaches(guest, "example.com", *trust)
    client = guest.connect(MIRROR4, 80)
    client.sendall(b"GET / HTTP/1.1\r\nHost: mirror.example.com\r\n\r\n")
    held(box, daemon)
    restart(box, daemon)
    operate(box, daemon, "approve", held(box, daemon)[0]["id"], check=True)
    assert response(client).status == 200
    assert not reaches(killed, "example.com", *trust)
    assert reaches(guest, "example.com", *trust)
    assert not reaches(guest, "example.com", *trust)
    daemon.audit.wait(sandbox="tap1", reason="limit")


@pytest.mark.parametrize("kind", ["guest", "pod"])
def test_a_kill_that_is_not_on_the_disk_carries_over(box, kind):
    daemon, inside = deploy(box, kind, policy("example.com"))
    [name] = (each["name"] for each in ask(box, daemon, "status")["sandboxes"])
    operate(box, daemon, "kill", "--sandbox", name, check=True)
    [stored] = daemon.state_dir.glob("killed-*")
    stored.unlink()
    restart(box, daemon)
    box.witness.clear()
    assert not reaches(inside, "example.com", "--resolve", f"example.com:443:{WEB4}")
    assert not box.witness.packets(WEB4)
    operate(box, daemon, "resume", check=True)
    assert reaches(inside, "example.com")


def test_relayed_udp_goes_on(lab, box):
    lab.dns.set("voice.example.com", ORIGIN)
    daemon, guest = deploy(box, "guest", policy("udp://voice.example.com:7000"))
    server, client = udp(box.internet, ORIGIN, 7000), udp(guest, ORIGIN)
    guest.call(client.connect, ("voice.example.com", 7000))
    for _ in range(3):
        client.send(b"ping")
        server.sendto(*server.recvfrom(9))
        assert client.recv(9) == b"ping"
        restart(box, daemon)


def test_an_upgrade_runs_the_new_file_and_a_bad_one_changes_nothing(box, monkeypatch):
    program = box.dir / "postern"
    shutil.copy(binary(), program)
    with monkeypatch.context() as patch:
        patch.setattr("lab.postern.POSTERN", program)
        daemon = box.daemon("--metrics", "127.0.0.1:9400", policy=policy(STREAM))
    ends = stream(box, daemon, box.internet.listen(ORIGIN, 7000))
    program.unlink()
    assert "cannot execute" in operate(box, daemon, "restart").stderr
    shutil.copy("/bin/false", program)
    refused = operate(box, daemon, "restart")
    assert (refused.returncode, "would not start" in refused.stderr) == (2, True)
    program.write_text(f'#!/bin/sh\nPOSTERN_HANDOVER=trial-0 exec {binary()} "$@"\n')
    refused = operate(box, daemon, "restart")
    assert (refused.returncode, "cannot take over" in refused.stderr) == (1, True)
    program.unlink()
    shutil.copy(binary(), program)
    good = daemon.policy.read_text()
    daemon.policy.write_text("version: 1\nalow: []\n")
    assert operate(box, daemon, "restart").returncode == 2
    daemon.policy.write_text(good)
    assert not daemon.audit.records(action="restart")

    restart(box, daemon)
    assert os.path.samefile(f"/proc/{daemon.process.pid}/exe", program)
    assert daemon.run("curl -fsS 127.0.0.1:9400/healthz").stdout == "ok\n"
    assert_talks(*ends)


def test_a_restart_that_is_refused_as_busy_leaves_no_record(box):
    daemon = box.daemon(policy=policy("example.com"))
    with send(box, daemon):  # A client that has not finished asking.
        assert "busy" in operate(box, daemon, "restart").stderr
    restart(box, daemon)
    assert len(daemon.audit.records(action="restart")) == 1


def test_restarts_leave_nothing_behind(box):
    daemon, _ = deploy(box, "guest", policy("udp://example.com:7000"), "--metrics", ":9400")

    def possessions():
        wait_for(lambda: not ask(box, daemon, "status")["draining"], "the earlier workers to end")
        pid = daemon.process.pid
        rules = box.run("nft --stateless list ruleset", check=True).stdout
        roles = [f"postern-{role}" for role in ("marker", "metrics", "worker")]
        wait_for(lambda: sorted(map(name_of, children(pid))) == roles, f"only {roles}")
        counts = []
        for _ in range(10):  # A tick or a client has one open for a moment.
            counts.append(len(os.listdir(f"/proc/{pid}/fd")))
            time.sleep(0.03)
        return min(counts), rules

    before = possessions()
    for _ in range(3):
        restart(box, daemon)
    wait_for(lambda: possessions() == before, lambda: f"{possessions()} to be {before}")


def test_a_guest_that_does_not_come_back_is_cut_and_closed(box):
    (box.dir / "tap1.yaml").write_text(policy(STREAM, "example.com"))
    daemon, guest = deploy(box, "guest", policy(), "--policy-dir", box.dir)
    ends = stream(box, guest, box.internet.listen(ORIGIN, 7000))
    (box.dir / "tap1.yaml").write_text("version: 1\nalow: []\n")
    assert "tap1.yaml:2" in operate(box, daemon, "restart", check=True).stderr
    assert_reset(ends[1])
    assert "filter_1" not in box.run("nft list table inet postern", check=True).stdout
    (box.dir / "tap1.yaml").write_text(policy("example.com"))
    wait_for(lambda: reaches(guest, "example.com", "-m1"), "the guest to be served")


def test_only_a_daemon_restarts(box):
    assert "only a daemon" in operate(box, box.sandbox(), "restart").stderr


def start_again(box, daemon, *selector):
    return box.daemon(*selector, "--state-dir", daemon.state_dir, "--policy", daemon.policy)


@each_deployment
def test_a_stop_resets_both_ends(box, kind):
    daemon, inside = deploy(box, kind, policy(STREAM))
    listener = box.internet.listen(ORIGIN, 7000)
    streams = [stream(box, inside, listener) for _ in range(40)]
    daemon.stop()
    assert_reset(*itertools.chain(*streams))


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("selector", [(), TAPS], ids=["all", "guest"])
def test_a_kept_dns_socket_and_a_rotated_address_work_after_a_new_start(lab, box, selector, how):
    guest = Guest(box, 1) if selector else None
    daemon = box.daemon(*selector, policy=policy("*.example.com"))
    lab.dns.set("rotating.example.com", WEB4)
    asker = udp(guest or daemon, DNS4)
    assert rcode(asker, "rotating.example.com") == NOERROR
    daemon.stop(how)
    lab.dns.set("rotating.example.com", MIRROR4)
    again = start_again(box, daemon, *selector)
    assert rcode(asker, "www.example.com") == NOERROR
    assert "hello" in get(guest or again, "rotating.example.com", WEB4)
