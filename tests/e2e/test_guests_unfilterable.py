"""--interface: a link whose packets would go round the rules is closed."""

import contextlib
import fcntl
import json
import os
import socket
import stat
import struct

import pytest
from guests import Guest

from lab import EVIL4, wait_for

TAPS = "--interface", "tap*"
TUNSETIFF, IFF_TAP_NO_PI = 0x400454CA, 0x1002
each_kind = pytest.mark.parametrize("kind", ["macvtap", "macvlan"])


def frame(box, text):
    """A broadcast frame, with a datagram for EVIL4."""
    ends = socket.inet_aton(box.address4) + socket.inet_aton(EVIL4)
    ip = struct.pack("!BBHIBBH", 0x45, 0, 28 + len(text), 0, 64, 17, 0) + ends
    return (
        b"\xff" * 6 + b"\2" * 6 + b"\x08\0" + ip + struct.pack("!4H", 9, 9, 8 + len(text), 0) + text
    )


def plug(box, kind, name="tap1"):
    """Makes the link, and returns a function that sends on it as a hypervisor would."""
    box.ip(f"link add link eth0 name {name} type {kind} mode bridge", f"link set {name} up")
    if kind == "macvlan":
        raw = box.socket(socket.AF_PACKET, socket.SOCK_RAW)
        box.call(raw.bind, (name, 0))
        fd = raw.fileno()
    else:
        show = f"mount -t sysfs none /sys && cat /sys/class/net/{name}/macvtap/*/dev"
        number = box.run(["unshare", "--mount", "sh", "-c", show], check=True).stdout
        node = box.dir / f"{name}-device"
        os.mknod(node, stat.S_IFCHR | 0o600, os.makedev(*map(int, number.split(":"))))
        fd = box.call(os.open, node, os.O_RDWR)
        box.cleanup.callback(os.close, fd)
        fcntl.ioctl(fd, TUNSETIFF, struct.pack("16sH22x", b"", IFF_TAP_NO_PI))

    def send(text):
        with contextlib.suppress(OSError):  # A packet socket is told of a drop.
            os.write(fd, frame(box, text))

    return send


def arrived(box):
    return [packet.payload for packet in box.witness.packets(EVIL4)]


def problem(box, daemon, name="tap1"):
    status = box.postern("status", "--json", "--state-dir", daemon.state_dir, check=True)
    found = [each for each in json.loads(status.stdout)["sandboxes"] if each["name"] == name]
    return found[0].get("problem", "") if found else ""


@each_kind
@pytest.mark.parametrize("made", ["before", "after"])
def test_a_link_straight_to_the_wire_is_closed_until_down(box, kind, made):
    other = plug(box, kind, "other1")
    send = made == "before" and plug(box, kind)
    daemon = box.daemon(*TAPS)
    send = send or plug(box, kind)
    wait_for(lambda: problem(box, daemon).startswith("closed: a macvtap"), "the report")
    send(b"running")
    box.run("nft flush ruleset", check=True)
    send(b"flushed")
    daemon.audit.wait(event="tamper", action="repaired")
    daemon.stop()
    send(b"stopped")
    other(b"not selected")
    box.postern("down", check=True)
    send(b"down")
    assert wait_for(lambda: b"down" in arrived(box) and arrived(box), "the control") == [
        b"not selected",
        b"down",
    ]
    assert box.run("nft list ruleset", check=True).stdout == ""


def test_the_guard_alone_closes_one(box):
    send = plug(box, "macvtap")
    send(b"open")
    box.postern("guard", *TAPS, check=True)
    send(b"guarded")
    assert arrived(box) == [b"open"]


def test_a_tap_that_takes_the_name_of_a_closed_link_works(box):
    daemon = box.daemon(*TAPS, "--allow", "example.com")
    plug(box, "macvlan")
    wait_for(lambda: problem(box, daemon), "the report")
    box.ip("link delete tap1")
    guest = Guest(box, 1, ipv6=False)
    daemon.audit.wait(event="policy", action="add")
    guest.run(["curl", "-fsS", "https://example.com/"], check=True)
    assert not daemon.audit.records(event="tamper")
    assert "netdev" not in box.run("nft list ruleset", check=True).stdout


def test_a_tap_with_a_macvlan_on_it_is_closed(box):
    guest = Guest(box, 1, ipv6=False)
    daemon = box.daemon(*TAPS)
    box.sysctl("net.ipv4.conf.all.rp_filter", 0)
    box.ip(
        "link add link tap1 name side address 02:00:00:00:00:09 type macvlan",
        "address add 172.17.1.1/24 dev side",
        "link set side up",
    )
    guest.ip(f"neighbour replace {guest.gateway4} lladdr 02:00:00:00:00:09 dev eth0")
    wait_for(lambda: "stacked" in problem(box, daemon), "the report")
    sender = guest.socket(socket.AF_INET, socket.SOCK_DGRAM)
    sender.sendto(b"running", (EVIL4, 9))
    daemon.stop()
    sender.sendto(b"stopped", (EVIL4, 9))
    box.postern("down", check=True)
    sender.sendto(b"down", (EVIL4, 9))
    assert wait_for(lambda: arrived(box), "the control") == [b"down"]
