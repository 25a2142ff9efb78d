"""The supervisor's life: starting, privilege, restarts, `status` and `down`."""

import hashlib
import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from lab import DNS4, EVIL4, USER, WEB4, wait_for
from lab.postern import children
from lab.topology import UIDS

ALLOW = ("--allow", "example.com")
NET_ADMIN = 1 << 12


def fetches(inside, host="example.com"):
    return inside.run(["curl", "-sf", f"https://{host}/"]).returncode == 0


def status(box, guard):
    return json.loads(box.postern("status", "--json", "--state-dir", guard.state_dir).stdout)


def facts(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {name: value.split() for name, _, value in (line.partition(":") for line in lines)}


def assert_closed(box):
    box.witness.clear()
    assert not fetches(box, WEB4)
    assert not box.witness.packets(WEB4, syn=True)


def start_daemon(box, *arguments, wrapper=()):
    """With no option that the test does not name. Returns what it said, too."""
    command = [*wrapper, "postern", "daemon", "--all", *ALLOW, *arguments]
    errors = box.log_file()
    with errors.open("a") as log:
        process = box.popen(command, stdout=subprocess.PIPE, stderr=log)
    wait_for(lambda: "postern: ready" in errors.read_text(), errors.read_text)
    return process, errors.read_text()


def test_the_log_begins_with_the_policy_and_ends_with_the_stop(box, guard):
    inside = guard(*ALLOW)
    assert fetches(inside)
    assert inside.stop() == 0
    first, *_, last = inside.audit.records()
    assert (first["event"], first["action"]) == ("policy", "start")
    assert (last["event"], last["action"]) == ("control", "stop")


def test_status_shows_the_policy_live_connections_and_the_logs_head(box, guard):
    inside = guard("--allow", f"{WEB4}:22")
    assert inside.connect(WEB4, 22).recv(4) == b"SSH-"
    report = status(box, inside)
    assert report["ready"]
    assert report["policy"] == inside.audit.wait(event="policy")["policy"]
    assert [sandbox["connections"] for sandbox in report["sandboxes"]] == [1]
    line = next(x for x in inside.audit.lines() if json.loads(x)["seq"] == report["log"]["seq"])
    assert report["log"]["head"] == hashlib.sha256(line.encode()).hexdigest()
    text = box.postern("status", "--state-dir", inside.state_dir, check=True).stdout
    assert report["policy"] in text


def test_the_worker_has_no_privilege_and_the_marker_only_net_admin(box):
    daemon = box.daemon(*ALLOW)
    found = {each["Name"][0]: each for each in map(facts, children(daemon.process.pid))}
    capabilities = {name: int(each["CapPrm"][0], 16) for name, each in found.items()}
    assert capabilities == {"postern-worker": 0, "postern-marker": NET_ADMIN}
    for each in found.values():
        assert each["Uid"] == each["Gid"] == [str(UIDS["nobody"])] * 4
        assert (each["Groups"], each["NoNewPrivs"]) == ([], ["1"])
    files = {target for target in daemon.descriptors() if target.startswith(str(daemon.state_dir))}
    [spool] = files - {f"{daemon.state_dir}/{name}" for name in ("budgets", "answers-all@0")}
    assert len(files) == 3 and spool.endswith(" (deleted)")


def test_a_workload_with_the_workers_uid_is_still_filtered(box):
    daemon = box.daemon(*ALLOW, "--run-as", USER)
    assert facts(daemon.worker_pid())["Uid"][0] == str(UIDS[USER])
    assert fetches(daemon)
    assert not fetches(daemon, EVIL4)
    assert not box.witness.packets(EVIL4)


def test_net_admin_alone_is_enough_unless_a_user_is_named(box):
    wrapper = ["setpriv", "--bounding-set=-all,+net_admin"]
    refused = box.run([*wrapper, "postern", "daemon", "--all", "--run-as", USER])
    assert refused.returncode == 1
    assert "CAP_SETUID" in refused.stderr
    _, said = start_daemon(box, wrapper=wrapper)
    assert "stays uid 0, without capabilities" in said
    assert fetches(box)


def test_marked_sockets_last_over_many_batches(box):
    daemon = box.daemon("--allow", f"{WEB4}:80")
    for _ in range(200):
        with daemon.connect(WEB4, 80) as connection:
            connection.sendall(b"GET / HTTP/1.0\r\nHost: %s\r\n\r\n" % WEB4.encode())
            assert connection.recv(12) == b"HTTP/1.1 200"


def test_a_new_worker_enforces_the_policy_that_was_loaded(box, guard):
    inside = guard(policy="version: 1\nallow: [example.com]\n")
    inside.policy.write_text("version: 1\nallow: [evil.example.net]\n")
    if hasattr(inside, "expect_exit"):
        inside.expect_exit()
    os.kill(status(box, inside)["worker_pid"], signal.SIGKILL)
    inside.audit.wait(event="control", action="worker-restart")
    assert fetches(inside)
    assert not fetches(inside, "evil.example.net")
    assert not box.witness.packets(EVIL4)


def test_a_dead_marker_is_replaced(box):
    daemon = box.daemon(*ALLOW)
    daemon.expect_exit()
    marker, worker = children(daemon.process.pid)
    os.kill(marker, signal.SIGKILL)
    wait_for(lambda: set(children(daemon.process.pid)) - {marker, worker}, "another")
    assert all(fetches(daemon) for _ in range(70))  # More than its last delivery.
    assert daemon.worker_pid() == worker


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["TERM", "KILL"])
def test_a_stopped_daemon_leaves_egress_closed_until_down(box, how):
    daemon = box.daemon(*ALLOW)
    helpers = children(daemon.process.pid)
    assert daemon.stop(how) == (0 if how == signal.SIGTERM else -how)
    wait_for(lambda: not any(Path(f"/proc/{pid}/fd/2").exists() for pid in helpers), "their end")
    assert_closed(box)
    assert status(box, daemon) == {"running": False, "ready": False, "egress": "closed"}
    assert box.postern("status", "--state-dir", daemon.state_dir).returncode == 1
    box.postern("down", "--state-dir", daemon.state_dir, check=True)
    assert fetches(box, WEB4)


def test_down_stops_the_daemon_removes_its_rules_and_is_logged(box):
    daemon = box.daemon(*ALLOW)
    daemon.expect_exit()
    box.postern("down", "--state-dir", daemon.state_dir, check=True)
    assert box.run("nft list tables", check=True).stdout == ""
    assert daemon.audit.records(event="control", action="down", uid=0)
    assert daemon.process.wait(20) == 0
    assert "no rules" in box.postern("down", check=True).stdout


def test_down_changes_nothing_for_another_user_or_state_directory(box):
    daemon = box.daemon(*ALLOW)
    assert box.postern("down", "--state-dir", daemon.state_dir, user=USER).returncode == 1
    assert box.postern("down").returncode == 1
    assert status(box, daemon)["ready"]


def test_a_second_daemon_is_refused_and_the_first_carries_on(box):
    daemon = box.daemon(*ALLOW)
    for state_dir in daemon.state_dir, box.dir / "other":
        assert box.postern("daemon", "--all", "--state-dir", state_dir).returncode == 1
    assert status(box, daemon)["ready"]
    assert fetches(daemon)


def test_a_bad_policy_starts_nothing(box):
    (box.dir / "policy.yaml").write_text("version: 1\nalow: [example.com]\n")
    done = box.postern("daemon", "--all", "--policy", "policy.yaml")
    assert done.returncode == 2
    assert "policy.yaml:2:" in done.stderr
    assert box.run("nft list tables", check=True).stdout == ""


@pytest.mark.parametrize("option", [("--audit", "missing/log"), ("--state-dir", "/tmp")])
def test_a_failed_start_leaves_egress_closed(box, option):
    done = box.postern("daemon", "--all", *option)
    assert done.returncode == 1
    assert option[1] in done.stderr
    assert_closed(box)


def test_a_chain_on_standard_output_continues_over_a_restart(box):
    lines = []
    for _ in range(2):
        process, _ = start_daemon(box)
        box.postern("status", check=True)
        box.postern("down", check=True)
        lines += process.communicate(timeout=20)[0].splitlines()
    hashes = [hashlib.sha256(line.encode()).hexdigest() for line in lines]
    assert len(lines) >= 4
    assert [json.loads(line)["prev"] for line in lines[1:]] == hashes[:-1]


def test_a_long_state_directory_is_made_private_and_works(box):
    daemon = box.daemon("--state-dir", box.dir / ("a" * 200) / ("b" * 200))
    assert daemon.state_dir.stat().st_mode & 0o777 == 0o700
    assert (daemon.state_dir / "control").stat().st_mode & 0o777 == 0o600
    assert status(box, daemon)["ready"]


def test_status_finds_a_sole_run_whose_directory_goes_with_it(box):
    run = box.popen(["postern", "run", "--", "cat"], user=USER, stdin=subprocess.PIPE)
    wait_for(lambda: box.postern("status", user=USER).returncode == 0, "the run")
    run.stdin.close()
    assert run.wait(20) == 0
    assert not list(Path(f"/tmp/postern-{UIDS[USER]}").iterdir())


@pytest.mark.parametrize("command", ["daemon", "run"])
def test_a_resolv_conf_that_the_workload_may_write_is_read_only_once(box, command):
    shared = box.dir / "resolv.conf"
    shared.write_text(f"nameserver {DNS4}\n")
    shared.chmod(0o666)
    box.run(["mount", "--bind", shared, "/etc/resolv.conf"], check=True)
    box.cleanup.callback(box.run, ["umount", "/etc/resolv.conf"])
    inside = box.daemon(*ALLOW) if command == "daemon" else box.sandbox(*ALLOW)
    inside.run(f"echo nameserver {EVIL4} >/etc/resolv.conf", check=True)
    assert inside.run("sleep 1.5").returncode == 0  # Longer than between two readings.
    assert fetches(inside)
    assert not box.witness.packets(EVIL4)


def test_a_change_to_resolv_conf_is_followed(box):
    Path("/etc/resolv.conf").write_text("")
    daemon = box.daemon(*ALLOW)
    assert "names no DNS server" in daemon.stderr()
    Path("/etc/resolv.conf").write_text(f"nameserver {DNS4}\n")
    wait_for(lambda: status(box, daemon)["resolvers"] == [f"{DNS4}:53"], "the new server")
    assert fetches(daemon)


def test_resolveds_own_servers_are_used_and_its_socket_draws_a_warning(box):
    resolved = Path("/run/systemd/resolve")
    resolved.mkdir(parents=True, exist_ok=True)
    for name, text in ("resolv.conf", f"nameserver {DNS4}\n"), ("io.systemd.Resolve", ""):
        (resolved / name).write_text(text)
        box.cleanup.callback((resolved / name).unlink)
    Path("/etc/resolv.conf").write_text("nameserver 127.0.0.53\n")
    daemon = box.daemon(*ALLOW)
    assert "warning: a workload can ask systemd-resolved" in daemon.stderr()
    assert fetches(daemon)


def test_an_address_that_the_machine_gains_is_guarded(lab, box, guard):
    inside = guard(*ALLOW)
    lab.dns.set("example.com", WEB4, "198.51.100.77")

    def answers():
        return set(inside.run(["dig", "+short", "example.com"]).stdout.split())

    assert answers() == {WEB4, "198.51.100.77"}
    box.ip("address add 198.51.100.77/32 dev eth0")
    wait_for(lambda: answers() == {WEB4}, "the address to be withheld")


def test_the_daemon_works_where_ipv6_is_disabled(new_box):
    assert fetches(new_box(ipv6=False).daemon(*ALLOW))


def test_a_guard_that_holds_has_its_link_only_once_egress_is_closed(box):
    guard = box.popen(["postern", "guard", "--all", "--hold"])
    wait_for(lambda: box.run("ip link show postern").returncode == 0, "the link")
    assert_closed(box)
    wait_for(lambda: int(facts(guard.pid)["CapPrm"][0], 16) == 0, "it to drop its capabilities")
    guard.terminate()
    assert guard.wait(20) == 0
    assert_closed(box)
