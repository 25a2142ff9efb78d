"""On the kernel of a stock Debian: closing links, and relaying UDP under a limit."""

import socket

import pytest

from lab import SPARE4, SPARE6, wait_for
from lab.netns import family
from lab.topology import bracket

ETH_P_ALL = 3
# To a tap device: an empty virtio header, and the head of a frame.
FRAME = r"\0" * 10 + r"\2\0\0\0\0\7" + r"\2" * 6 + r"\x88\xb5"
SENDERS = {
    "tap": f"printf '{FRAME}%-60s' \"$0\" >/dev/tap$(cat /sys/class/net/vm0/ifindex)",
    "lan": 'echo "$0" >/dev/udp/10.9.9.1/9',
}


@pytest.fixture(scope="module")
def guest(boot_shared):
    made = boot_shared()
    made.put_postern()
    return made


def start(guest, *arguments):
    unit = ["systemd-run", "--unit=trial", "--collect", "--service-type=notify"]
    guest.run([*unit, "postern", "daemon", *arguments], check=True)


@pytest.mark.parametrize("kind", ["macvtap", "macvlan", "ipvtap", "ipvlan"])
def test_a_link_straight_to_the_wire_is_closed_until_down(guest, kind):
    wire = guest.box.socket(socket.AF_PACKET, socket.SOCK_RAW)
    guest.box.call(wire.bind, (guest.tap, ETH_P_ALL))
    start(guest, "--interface", "vm*")
    mode = "bridge" if kind.startswith("mac") else "l2"
    guest.run(f"ip link add link eth0 name vm0 up type {kind} mode {mode}", check=True)
    guest.run("ip address add 10.9.9.9/24 dev vm0", check=True)
    guest.run("ip neighbour add 10.9.9.1 lladdr 02:00:00:00:00:07 dev vm0", check=True)
    guest.wait("postern status | grep -q 'closed: a macvtap'")
    steps = {"running": "true", "stopped": "systemctl stop trial", "down": "postern down"}
    for state, step in steps.items():
        guest.run(step, check=True)
        guest.run(["bash", "-c", SENDERS[kind[-3:]], f"sent-{state}"])
    guest.run("ip link delete vm0", check=True)
    first = wait_for(lambda: wire.recv(2000).partition(b"sent-")[2], "the control")
    assert first.strip() == b"down"


@pytest.mark.parametrize("far", [SPARE4[1], SPARE6[1]])
def test_udp_is_held_to_its_budget(guest, far):
    origin = guest.box.internet.socket(family(far), socket.SOCK_DGRAM)
    origin.bind((far, 5000))
    rule = f"'udp://{bracket(far)}:5000'"
    guest.write("/root/policy.yaml", f"version: 1\nallow: [{rule}]\nlimits: {{upload: 100B}}\n")
    start(guest, "--all", "--policy", "/root/policy.yaml")
    guest.run("postern budgets --reset", check=True)
    sends = "printf %40s >&3; printf %200s >&3; printf %41s >&3"
    guest.run(["bash", "-c", f"exec 3<>/dev/udp/{far}/5000; {sends}"], check=True)
    assert [len(origin.recv(2000)) for _ in range(2)] == [40, 41]
    guest.run("postern down", check=True)
