"""A workload that can write resolv.conf does not choose postern's DNS servers."""

import os
import signal
from pathlib import Path

import pytest
from controlling import ask, reaches

from lab import DNS4, DNS6, EVIL4, USER, wait_for
from lab.topology import UIDS

ALLOW = "--allow", "example.com"
RESOLV_CONF = Path("/etc/resolv.conf")


def share(box):
    """As a container runtime does."""
    shared = box.dir / "shared-resolv.conf"
    shared.write_text(RESOLV_CONF.read_text())
    shared.chmod(0o644)
    box.run(["mount", "--bind", shared, RESOLV_CONF], check=True)
    box.cleanup.callback(box.run, ["umount", RESOLV_CONF])


def give_away(box):
    os.chown(RESOLV_CONF, UIDS[USER], -1)
    box.cleanup.callback(os.chown, RESOLV_CONF, 0, -1)


def open_to_all(box):
    RESOLV_CONF.chmod(0o666)
    box.cleanup.callback(RESOLV_CONF.chmod, 0o644)


def resolvers(box, inside):
    return ask(box, inside, "status")["resolvers"]


@pytest.mark.parametrize(
    ("expose", "selector"),
    [(share, ["--all"]), (open_to_all, ["--all"]), (give_away, ["--match-user", USER])],
)
def test_a_rewritten_file_counts_neither_live_nor_after_a_restart(box, expose, selector):
    expose(box)
    first = box.daemon(*selector, *ALLOW)
    RESOLV_CONF.write_text(f"nameserver {EVIL4}\n")
    assert first.run("sleep 1.2").returncode == 0  # Longer than between two readings.
    assert reaches(first, "example.com")
    first.stop(signal.SIGKILL)
    second = box.daemon(*selector, *ALLOW, "--state-dir", first.state_dir)
    assert reaches(second, "example.com")
    assert not box.witness.packets(EVIL4)
    assert f"the servers in {first.state_dir}/resolv.conf are used" in second.stderr()


def test_a_run_keeps_its_servers_in_its_state_directory(box):
    give_away(box)
    first = box.sandbox(*ALLOW)
    first.stop()
    RESOLV_CONF.write_text(f"nameserver {EVIL4}\n")
    assert reaches(box.sandbox(*ALLOW, "--state-dir", first.state_dir), "example.com")
    assert not box.witness.packets(EVIL4)


def test_the_operator_can_change_the_servers(box):
    share(box)
    state = box.dir / "state"

    def after_a_start(*options):
        daemon = box.daemon("--state-dir", state, *options)
        found = resolvers(box, daemon)
        daemon.stop()
        return found

    assert after_a_start("--resolver", "192.0.2.1:5353") == ["192.0.2.1:5353"]
    RESOLV_CONF.write_text("nameserver 192.0.2.2\n")
    assert after_a_start() == [f"{DNS4}:53"]
    (state / "resolv.conf").write_text(f"nameserver {DNS6}\n")
    assert after_a_start() == [f"[{DNS6}]:53"]
    (state / "resolv.conf").unlink()
    assert after_a_start() == ["192.0.2.2:53"]


@pytest.mark.parametrize(
    ("shared", "selector"),
    [(False, ["--all"]), (True, ["--match-user", USER]), (True, ["--interface", "tap*"])],
)
def test_a_file_that_no_workload_can_write_is_followed(box, shared, selector):
    if shared:
        share(box)
    first = box.daemon(*selector)
    RESOLV_CONF.write_text("nameserver 192.0.2.1\n")
    wait_for(lambda: resolvers(box, first) == ["192.0.2.1:53"], "the new server")
    first.stop()
    RESOLV_CONF.write_text("nameserver 192.0.2.2\n")
    assert resolvers(box, box.daemon(*selector, "--state-dir", first.state_dir)) == ["192.0.2.2:53"]
