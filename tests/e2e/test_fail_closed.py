"""Whatever befalls the daemon, a client in a tight loop gets nothing out."""

import contextlib
import json
import os
import re
import signal
import socket
import sys
import threading

import pytest
from guests import Guest
from probes import WITHOUT_NETLINK, sockets_owned_by

from lab import EVIL4, EVIL6, POSTERN, REPOSITORY, USER, wait_for
from lab.netns import family
from lab.topology import UIDS

ALLOW = "--allow", "example.com"
MAX_ROUNDS = 1_000_000
EARLIER_GUARD = REPOSITORY / "tests/fixtures/4862b04/guard.nft"


class Hammer:
    """Tries TCP and UDP to the forbidden host, over both families, until it is closed."""

    def __init__(self, namespace):
        self.rounds, self._stop = 0, threading.Event()
        self._done = namespace.spawn(self._work)

    def _work(self):
        with sockets_owned_by(UIDS[USER]):
            while not self._stop.wait(0.0001) and self.rounds < MAX_ROUNDS:
                for address in EVIL4, EVIL6:
                    for kind in socket.SOCK_STREAM, socket.SOCK_DGRAM:
                        self._try(address, kind)
                self.rounds += 1

    @staticmethod
    def _try(address, kind):
        with socket.socket(family(address), kind) as client, contextlib.suppress(OSError):
            client.setblocking(False)
            client.connect_ex((address, 80))
            client.send(b"secret")

    def go_on(self):
        enough = self.rounds + 20
        wait_for(lambda: self.rounds > enough, "more attempts")

    def close(self):
        self._stop.set()
        self._done.result()


@pytest.fixture(params=["all", "user", "interface"])
def setting(request, box):
    """The selector, and the namespace that it filters."""
    if request.param == "interface":
        return ("--interface", "tap*"), Guest(box, 1)
    return ("--all",) if request.param == "all" else ("--match-user", USER), box


def works(inside):
    return inside.run("curl -fsS https://example.com/", user=USER).returncode == 0


def tables(box):
    return box.run("nft list tables", check=True).stdout


def test_nothing_leaves_through_crashes_flushes_and_restarts(box, setting):
    selector, inside = setting

    def start(*more, **options):
        return box.daemon(*selector, *ALLOW, *more, **options)

    daemon = start()
    with contextlib.closing(Hammer(inside)) as hammer:
        for how in signal.SIGKILL, signal.SIGTERM:
            hammer.go_on()
            daemon.stop(how)
            hammer.go_on()
            assert start("--audit", "/missing/log", ready=False).process.wait(10) == 1
            hammer.go_on()
            daemon = start()
        box.run("nft flush ruleset", check=True)
        daemon.audit.wait(event="tamper")
        hammer.go_on()
        daemon.kill_worker()
        hammer.go_on()
        assert works(inside)
        daemon.stop(signal.SIGKILL)
        hammer.go_on()
        assert not box.witness.packets(EVIL4) + box.witness.packets(EVIL6)

        box.postern("down", check=True)
        wait_for(lambda: box.witness.packets(EVIL4) and box.witness.packets(EVIL6), "the control")
    assert tables(box) == ""


def guard_tables(box):
    """The chains and sets, in no order."""
    both = "nft list table inet postern_guard; nft list table bridge postern_guard"
    return sorted(re.findall(r"(?ms)^\t\w.*?^\t}", box.run(both, check=True).stdout))


def test_the_guard_tables_of_an_earlier_release_are_taken_over_with_no_moment_open(box):
    selectors = "--all", "--match-user", USER, "--interface", "tap*"
    old_flow = "add element inet postern_guard old_inbound4 { 10.0.0.1 . 22 . 10.0.0.2 . 1 }"
    guest = Guest(box, 1)
    box.postern("guard", *selectors, check=True)
    box.run(["nft", old_flow], check=True)
    fresh = guard_tables(box)
    box.postern("down", check=True)

    box.run("nft -f -", input=EARLIER_GUARD.read_text() + old_flow, check=True)
    assert guard_tables(box) != fresh
    with contextlib.closing(Hammer(box)) as local, contextlib.closing(Hammer(guest)) as remote:
        local.go_on()
        remote.go_on()
        daemon = box.daemon(*selectors, *ALLOW)
        local.go_on()
        remote.go_on()
    assert guard_tables(box) == fresh
    assert works(box) and works(guest)
    assert not box.witness.packets(EVIL4) + box.witness.packets(EVIL6)
    assert not daemon.audit.records(event="tamper")


def test_down_removes_the_guard_tables_of_an_earlier_release(box):
    box.run("nft -f -", input=EARLIER_GUARD.read_text(), check=True)
    assert not works(box)
    box.postern("down", check=True)
    assert tables(box) == ""
    assert works(box)


def test_a_saved_ruleset_can_be_loaded_again(box):
    daemon = box.daemon("--all", "--match-user", USER, "--interface", "tap*", *ALLOW)
    before = guard_tables(box)
    saved = box.run("nft list table inet postern_guard", check=True).stdout
    daemon.stop()
    box.run("nft -f -", input="delete table inet postern_guard\n" + saved, check=True)
    assert guard_tables(box) == before


def test_the_guard_command_closes_without_a_policy_or_a_daemon(box, setting):
    selector, inside = setting
    assert works(inside)
    box.postern("guard", *selector, "--policy", "/missing.yaml", check=True)
    box.witness.clear()
    assert inside.run(f"curl -fsS http://{EVIL4}/", user=USER).returncode == 7
    assert not box.witness.packets(EVIL4)
    box.daemon(*selector, *ALLOW)
    assert "a daemon is running" in box.postern("guard", *selector, check=True).stderr
    assert works(inside)


@pytest.mark.parametrize(
    "change",
    [
        "flush ruleset",
        "delete table inet postern_guard",
        "flush table inet postern_guard",
        "insert rule inet postern_guard output accept",
        "add table inet postern_guard { flags dormant; }",
        f"add element inet postern_guard old_inbound4 {{ 10.0.0.1 . 1 . {EVIL4} . 80 }}",
        "add chain inet postern_guard extra { type filter hook output priority 0; }",
        "delete table bridge postern_guard",
    ],
)
def test_a_change_to_the_guard_is_undone_and_logged(box, change):
    daemon = box.daemon("--all", "--interface", "tap*", *ALLOW)
    before = guard_tables(box)
    box.run(["nft", change], check=True)
    record = daemon.audit.wait(event="tamper")
    assert (record["action"], record["program"]) == ("repaired", "nft")
    assert guard_tables(box) == before
    assert works(box)
    assert len(daemon.audit.records(event="tamper")) == 1


def test_the_owned_table_cannot_be_changed(box):
    box.daemon(*ALLOW)
    for change in "delete table inet postern", "insert rule inet postern output accept":
        assert "Operation not permitted" in box.run(["nft", change]).stderr


def test_other_tables_are_untouched_and_their_changes_are_no_tampering(box, setting):
    selector, inside = setting
    others = """
        table ip nat {
            chain POSTROUTING { type nat hook postrouting priority 100; oif eth0 masquerade; }
        }
        table ip filter { chain FORWARD { type filter hook forward priority 0; policy drop; }; }
        table inet firewalld { chain out { type filter hook output priority 10; accept; }; }
    """
    box.run("nft -f -", input=others, check=True)
    before = box.run("nft list ruleset", check=True).stdout
    daemon = box.daemon(*selector, *ALLOW)
    box.run("nft add table ip extra; nft delete table ip extra", check=True)
    assert works(inside)
    daemon.expect_exit()
    box.postern("down", "--state-dir", daemon.state_dir, check=True)
    assert box.run("nft list ruleset", check=True).stdout == before
    assert not daemon.audit.records(event="tamper")


def test_systemd_is_told_only_once_the_rules_are_in_place(box):
    manager = box.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    manager.bind(str(box.dir / "notify"))
    daemon = box.daemon(*ALLOW, ready=False, env={"NOTIFY_SOCKET": str(box.dir / "notify")})
    assert manager.recv(64) == b"READY=1"
    status = box.postern("status", "--json", "--state-dir", daemon.state_dir, check=True)
    assert json.loads(status.stdout)["ready"]


def test_without_nftables_the_daemon_names_the_cause_and_is_never_ready(box):
    command = [sys.executable, "-c", WITHOUT_NETLINK, "12", POSTERN, "daemon", "--all"]
    done = box.run([*command, "--metrics", ":9400"])
    assert done.returncode == 1
    assert "no nftables" in done.stderr
    assert "gVisor" in done.stderr
    assert "ready" not in done.stderr


@pytest.mark.parametrize("direction", ["up", "down"])
def test_a_large_transfer_survives_lost_packets(lab, box, setting, direction):
    selector, inside = setting
    box.daemon(*selector, *ALLOW)
    lossy = """
        table inet lossy { chain in {
            type filter hook prerouting priority -400
            meta l4proto tcp numgen inc mod 50 == 49 counter drop
        }; }
    """
    for namespace in {box, inside}:
        namespace.run("nft -f -", input=lossy, check=True)
    data = os.urandom(16 << 20)
    here, there = inside.dir / "data", lab.web.files / "data"
    source, target = (here, there) if direction == "up" else (there, here)
    source.write_bytes(data)
    how = "-T" if direction == "up" else "-o"
    url = "https://example.com/files/data"
    inside.run(["curl", "-fsS", "--http1.1", how, here, url], user=USER, check=True, timeout=120)
    assert target.read_bytes() == data
    assert "packets 0 " not in box.run("nft list table inet lossy", check=True).stdout
