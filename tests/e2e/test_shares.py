"""Each sandbox has a share of what all use. The time that floods cost is in the benchmark."""

import itertools
import os
import resource
import signal
import socket
import subprocess

import pytest
from controlling import held, policy, reaches
from guests import Guest
from probes import NOERROR, question, rcode, sockets_owned_by, udp
from rudeness import UPSTREAM, Scene

from lab import DNS4, SPARE4, wait_for
from lab.topology import OTHER_USER, UIDS, USER

ONE_WORKER = "--interface", "tap*", "--workers=1"
ORIGIN = SPARE4[1]


def test_no_guest_learns_from_the_cache_what_another_looked_up(lab, box):
    first, second = Guest(box, 1), Guest(box, 2)
    box.daemon(*ONE_WORKER, policy=policy("*.example.com"))
    for guest, asked in (first, 1), (first, 1), (second, 2):
        assert rcode(udp(guest, DNS4), "www.example.com") == NOERROR
        wait_for(lambda n=asked: lab.dns.queries().count(("A", "www.example.com")) == n, "it")


def test_slow_lookups_do_not_take_every_descriptor(lab, box):
    def few_descriptors():
        resource.setrlimit(resource.RLIMIT_NOFILE, (800, 800))

    scene = Scene(lab, box, preexec_fn=few_descriptors)
    asker = udp(scene.rude, UPSTREAM)
    for number in range(600):
        asker.sendto(question(f"n{number}.lost.example.com"), (UPSTREAM, 53))
        if number % 50 == 0:
            rcode(udp(scene.polite, UPSTREAM), "example.com")
    scene.assert_serves()


def small_disk(box, size):
    disk = box.dir / "disk"
    disk.mkdir()
    subprocess.run(
        ["mount", "-t", "tmpfs", "-o", f"size={size},mode=755", "tmpfs", disk], check=True
    )
    box.cleanup.callback(subprocess.run, ["umount", "-l", disk], check=True)
    return disk


def test_one_guests_waiting_bodies_leave_room_for_anothers(box):
    rude, polite = Guest(box, 1), Guest(box, 2)
    state = "--state-dir", small_disk(box, "17m") / "state"  # Half of it is eight blocks.
    daemon = box.daemon(*ONE_WORKER, *state, policy=policy({"host": "example.com", "ask": True}))
    (box.dir / "body").write_bytes(bytes(1 << 20))
    post = ["curl", "-s", "--data-binary", f"@{box.dir}/body", "http://example.com/"]
    for count in range(1, 5):
        rude.popen(post)
        held(box, daemon, count)
    assert "no room for its body" in rude.run(post).stdout
    polite.popen(post)
    assert held(box, daemon, 5)[-1]["sandbox"] == "tap2"


def test_one_guests_records_do_not_fill_the_disk_for_all(box):
    disk = small_disk(box, "512k")
    rude, polite = Guest(box, 1), Guest(box, 2)
    daemon = box.daemon(*ONE_WORKER, "--audit", disk / "log", policy=policy("*.example.com"))
    asker = udp(rude, DNS4)
    for number in range(3000):
        rcode(asker, f"n{number}.example.com")
    assert not reaches(rude, "www.example.com")
    assert reaches(polite, "www.example.com")
    assert daemon.audit.wait(event="connect", verdict="allow", sandbox="tap2")


def test_dials_to_a_busy_origin_go_on_when_every_port_is_in_time_wait(box):
    box.sysctl("net.ipv4.ip_local_port_range", "40000 40699")
    guest, listener = Guest(box, 1), box.internet.listen(ORIGIN, 7)
    box.daemon(*ONE_WORKER, policy=policy(f"{ORIGIN}:7"))
    for _ in range(6000):
        with socket.socket(fileno=guest.connect(ORIGIN, 7).detach()) as client:
            origin = listener.accept()[0]
            client.shutdown(socket.SHUT_WR)
            assert origin.recv(1) == b""
            origin.close()


def test_a_burst_by_two_users_from_the_same_ports_has_every_uid(box):
    """The sockets are closed before postern accepts them, and NAT gives half another port."""
    ports = {UIDS[USER]: 7, UIDS[OTHER_USER]: 8}
    for port in ports.values():
        box.internet.serve(ORIGIN, port, lambda client: client.recv(1))
    daemon = box.daemon(policy=policy(f"{ORIGIN}:7-8"))
    os.kill(daemon.worker_pid(), signal.SIGSTOP)
    for source, (uid, port) in itertools.product(range(20000, 20050), ports.items()):
        with box.entered(), sockets_owned_by(uid):
            client = socket.socket()
        with client:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            client.bind(("", source))
            client.connect((ORIGIN, port))
            client.sendall(b"x")
    os.kill(daemon.worker_pid(), signal.SIGCONT)
    records = daemon.audit.wait_many(100, event="connect")
    assert {(each.get("uid"), each["port"]) for each in records} == set(ports.items())


@pytest.mark.parametrize(
    "selectors", [("--match-user", USER), ("--all", "--except-user", OTHER_USER)]
)
def test_a_port_that_passes_to_another_user_brings_no_resolver_with_it(box, selectors):
    box.daemon(*selectors, policy=policy("example.com"))
    for user in [USER, OTHER_USER] * 2:
        with sockets_owned_by(UIDS[user]):
            asker = udp(box, "0.0.0.0", 40000)
        with asker:
            assert rcode(asker, "example.com") == NOERROR
            assert (rcode(asker, "evil.example.net") == NOERROR) == (user == OTHER_USER)
