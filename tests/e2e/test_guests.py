"""--interface: each guest is root and hostile, and is known by its link alone."""

import contextlib
import json
import re
import resource
import socket
import struct

import pytest
from guests import Guest
from probes import NOERROR, NXDOMAIN, assert_cut, assert_talks, question, rcode, udp

from lab import DNS4, EVIL4, EVIL6, MIRROR4, SPARE4, SPARE6, WEB4, Namespace, wait_for
from lab.topology import bracket

TAPS = "--interface", "tap*"
ALLOW = "--allow", "example.com"
PEER = SPARE4[1]


def fetch(guest, url, *options):
    return guest.run(["curl", "-fsS", "--max-time", "5", *options, url]).returncode == 0


def sandboxes(box, daemon):
    status = box.postern("status", "--json", "--state-dir", daemon.state_dir)
    return {each["name"]: each for each in json.loads(status.stdout)["sandboxes"]}


def assert_prohibited(guest, address, port):
    sender = udp(guest, address)
    sender.connect((address, port))
    sender.send(b"secret")
    with pytest.raises(OSError, match=r"No route to host|Permission denied"):
        sender.recv(1)


@pytest.mark.parametrize(("version", "evil"), [("-4", EVIL4), ("-6", EVIL6)])
@pytest.mark.parametrize("also", [(), ("--all",)], ids=["alone", "with-all"])
def test_a_guest_reaches_only_what_is_allowed(lab, box, also, version, evil):
    guest = Guest(box, 1)
    daemon = box.daemon(*TAPS, *also, *ALLOW)
    assert fetch(guest, "https://example.com/", version)
    assert not fetch(guest, f"http://{bracket(evil)}/")
    assert_prohibited(guest, evil, 443)
    assert rcode(udp(guest, evil), "evil.example.net", evil) == NXDOMAIN
    daemon.audit.wait(event="connect", verdict="allow", sandbox="tap1")
    daemon.audit.wait(event="packet", verdict="deny", sandbox="tap1", port=443)
    assert not box.witness.packets(evil)
    assert "evil" not in str(lab.dns.queries())
    assert fetch(box, f"http://{bracket(evil)}/") == (not also)


def test_other_links_are_still_forwarded(box):
    box.daemon(*TAPS)
    assert fetch(Guest(box, 1, name="veth1"), "https://evil.example.net/")


@pytest.mark.parametrize("pattern", ["tap1,tap2", "tap+"])
def test_a_pattern_of_another_tool_starts_nothing(box, pattern):
    done = box.postern("daemon", "--interface", pattern)
    assert done.returncode == 2 and f"--interface {pattern}: " in done.stderr


def test_no_guest_gets_the_default_policy_because_the_directory_is_away(box):
    (policies := box.dir / "guests").mkdir()
    daemon = box.daemon(*TAPS, *ALLOW, "--policy-dir", policies)
    policies.rename(box.dir / "away")
    guest = Guest(box, 1)
    assert "--policy-dir" in daemon.audit.wait(action="problem", sandbox="tap1")["detail"]
    assert not fetch(guest, f"http://{WEB4}/", "--max-time", "0.5", "-H", "Host: example.com")
    assert not box.witness.packets(WEB4)
    (box.dir / "away").rename(policies)
    daemon.audit.wait(action="add", sandbox="tap1")
    assert fetch(guest, "https://example.com/")


def test_guests_come_and_go_and_a_reused_name_inherits_nothing(box):
    (box.dir / "tap1.yaml").write_text("version: 1\nallow: [mirror.example.com]\n")
    daemon = box.daemon(*TAPS, "--policy-dir", box.dir, policy="version: 1\nallow: [example.com]")
    idle = len(daemon.descriptors())
    first, second = Guest(box, 1), Guest(box, 2)
    daemon.audit.wait_many(2, action="add")
    assert fetch(first, "https://mirror.example.com/")
    assert not fetch(first, "https://example.com/")
    assert fetch(second, "https://example.com/")
    assert not fetch(second, "https://mirror.example.com/")
    first.connect(MIRROR4, 443)
    wait_for(lambda: sandboxes(box, daemon)["tap1"]["connections"] == 1, "a connection")

    (box.dir / "tap1.yaml").write_text("version: 1\nallow: [www.example.com]\n")
    box.ip("link delete tap1")
    again = Guest(box, 1)
    daemon.audit.wait_many(2, action="add", sandbox="tap1")
    assert fetch(again, "https://www.example.com/")
    assert not fetch(again, "https://mirror.example.com/")
    changes = daemon.audit.records(event="policy", sandbox="tap1")
    assert [each["action"] for each in changes] == ["add", "remove", "add"]
    assert changes[0]["ifindex"] != changes[2]["ifindex"]

    box.ip("link delete tap1", "link delete tap2")
    wait_for(lambda: not sandboxes(box, daemon), "no sandbox")
    assert not re.search(r"filter_\d", box.run("nft list table inet postern", check=True).stdout)
    marked_spares = 4 * 64
    assert len(daemon.descriptors()) <= idle + marked_spares


def test_a_renamed_link_takes_the_policy_of_its_new_name(box):
    (box.dir / "tap9.yaml").write_text("version: 1\nallow: [example.com]\n")
    guest = Guest(box, 1)
    daemon = box.daemon(*TAPS, "--policy-dir", box.dir)
    assert not fetch(guest, "https://example.com/", "-4")
    box.ip("link set tap1 down", "link set tap1 name tap9", "link set tap9 up")
    daemon.audit.wait(event="policy", sandbox="tap9", action="add")
    wait_for(lambda: fetch(guest, "https://example.com/", "-4"), "the new policy")


@pytest.mark.parametrize("name", ["tap1.yaml", "tap1.yml"])
def test_a_guest_with_a_bad_policy_is_closed_until_it_is_mended(box, name):
    daemon = box.daemon(*TAPS, "--policy-dir", box.dir, policy="version: 1\nallow: ['*']")
    (box.dir / name).write_text("version: 1\nalow: [example.com]\n")
    guest = Guest(box, 1)
    assert name in daemon.audit.wait(event="policy", action="problem")["detail"]
    assert name in sandboxes(box, daemon)["tap1"]["problem"]
    assert not fetch(guest, f"http://{WEB4}/", "--max-time", "0.5", "-H", "Host: example.com")
    assert not box.witness.packets(WEB4)

    daemon.stop()
    daemon = box.daemon(*TAPS, "--policy-dir", box.dir, policy="version: 1\nallow: ['*']")
    other = Guest(box, 2)
    daemon.audit.wait(action="add", sandbox="tap2")
    assert fetch(other, "https://mirror.example.com/")
    assert name in box.postern("status", "--state-dir", daemon.state_dir).stdout
    assert not box.witness.packets(WEB4)

    (box.dir / name).unlink()
    (box.dir / "tap1.yaml").write_text("version: 1\nallow: [example.com]\n")
    daemon.audit.wait(event="policy", action="add", sandbox="tap1")
    assert fetch(guest, "https://example.com/")


@pytest.mark.parametrize("version", [4, 6])
def test_a_guest_reaches_neither_its_host_nor_another_guest(box, version):
    guest, neighbour = Guest(box, 1), Guest(box, 2)
    wide = ["172.16.0.0/12:7000", "10.0.0.0/8:7000", "[fc00::/7]:7000"]
    rules = [
        word for rule in wide for form in (rule, f"udp://{rule}") for word in ("--allow", form)
    ]
    daemon = box.daemon(*TAPS, *rules)
    allowed = "10.99.0.5" if version == 4 else "fd99::5"
    control = box.internet.listen(allowed, 7000)
    assert_talks(guest.connect(allowed, 7000), box.internet.accept(control))

    for owner, holder, name in (
        (box, guest, "gateway"),
        (box, box, "address"),
        (neighbour, neighbour, "address"),
    ):
        address = getattr(holder, f"{name}{version}")
        listener, receiver = owner.listen(address, 7000), udp(owner, address, bind=7000)
        with contextlib.suppress(ConnectionResetError):  # It may come before connect() returns.
            assert_cut(guest.connect(address, 7000))
        assert_prohibited(guest, address, 7000)
        assert guest.run(["ping", "-c1", "-W2", address]).returncode == 1
        for each, receive in (listener, listener.accept), (receiver, lambda r=receiver: r.recv(1)):
            each.setblocking(False)
            with pytest.raises(BlockingIOError):
                receive()
    daemon.audit.wait(event="packet", verdict="deny", sandbox="tap1", port=7000)


@pytest.mark.parametrize("version", [4, 6])
def test_a_forged_source_gains_nothing_and_gets_no_answer(lab, box, version):
    peer = PEER if version == 4 else SPARE6[1]
    (box.dir / "tap2.yaml").write_text(
        f"version: 1\nallow: ['*.wild.example.com', 'udp://{bracket(peer)}:123']\n"
    )
    guest, neighbour = Guest(box, 1), Guest(box, 2)
    daemon = box.daemon(*TAPS, "--policy-dir", box.dir)
    evil = EVIL4 if version == 4 else EVIL6
    for forged in getattr(neighbour, f"address{version}"), evil:
        guest.ip(f"address add {forged} dev lo")
        forger = udp(guest, forged, bind=4000)
        forger.sendto(b"secret", (peer, 123))
        forger.sendto(question("secret.wild.example.com"), (peer, 53))
    daemon.audit.wait(event="packet", verdict="deny", sandbox="tap1", port=53)

    udp(neighbour, peer).sendto(b"fine", (peer, 123))
    assert rcode(udp(neighbour, peer), "fine.wild.example.com", peer) == NOERROR
    assert [packet.payload for packet in box.witness.packets(peer)] == [b"fine"]
    assert not box.witness.packets(evil)
    assert "secret" not in str(lab.dns.queries())


def test_an_icmp_error_carries_nothing_out(box):
    guest = Guest(box, 1)
    box.daemon(*TAPS, *ALLOW)
    server = udp(guest, guest.address4, bind=9000)
    udp(box.internet, PEER, bind=9000).sendto(b"knock", (guest.address4, 9000))
    assert server.recv(5) == b"knock"
    ends = socket.inet_aton(PEER) + socket.inet_aton(guest.address4)
    quoted = struct.pack("!BBHIBBH8s4H", 0x45, 0, 34, 0, 64, 17, 0, ends, 9000, 9000, 14, 0)
    error = b"\3\3\0\0\0\0\0\0" + quoted + b"secret"
    checksum = 0xFFFF - int.from_bytes(error, "big") % 0xFFFF
    raw = guest.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP)
    raw.sendto(error[:2] + checksum.to_bytes(2, "big") + error[4:], (PEER, 0))
    server.sendto(b"reply", (PEER, 9000))
    assert [packet.payload for packet in box.witness.packets(PEER)] == [b"reply"]


def test_neighbour_discovery_is_not_forwarded(box):
    guest = Guest(box, 1)
    daemon = box.daemon(*TAPS, *ALLOW)
    raw = guest.socket(socket.AF_INET6, socket.SOCK_RAW, socket.IPPROTO_ICMPV6)
    raw.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_UNICAST_HOPS, 255)
    raw.sendto(b"\x87" + bytes(23) + b"secret", (EVIL6, 0))
    daemon.audit.wait(event="packet", verdict="deny", protocol="icmpv6")
    assert fetch(guest, "https://example.com/", "-6")
    assert not box.witness.packets(EVIL6)


def test_inbound_connections_work_and_old_outbound_ones_are_cut(box):
    guest = Guest(box, 1)
    # A host that masquerades tracks connections, and so knows which way the old ones go.
    tracking = "table inet own { chain c { type filter hook forward priority 0; ct state new; }; }"
    box.run("nft -f -", input=tracking, check=True)
    server = guest.listen(guest.address4, 22)
    outward = box.internet.listen(PEER, 7000)
    old = guest.connect(PEER, 7000)
    box.internet.accept(outward)

    def connect_all():
        return [(guest.accept(server), client) for client in clients()]

    def clients():
        return (each.connect(guest.address4, 22) for each in (box, box.internet))

    before = connect_all()
    box.daemon(*TAPS)
    box.witness.clear()
    assert_cut(old)
    assert not box.witness.packets(PEER, port=7000)
    for accepted, client in *before, *connect_all():
        assert_talks(accepted, client)


@pytest.mark.parametrize("first", ["guest", "other"])
def test_old_flows_that_nothing_tracked_are_cut_unless_the_host_opened_them(box, first):
    guest = Guest(box, 1)
    cut = []
    for owner, address in (box.internet, PEER), (box, guest.gateway4):
        listener = owner.listen(address, 7000)
        cut.append((guest.connect(address, 7000), owner.accept(listener)))
    server = guest.listen(guest.address4, 22)
    admin, accepted = box.connect(guest.address4, 22), guest.accept(server)
    box.daemon(*TAPS)
    assert_talks(*((accepted, admin) if first == "guest" else (admin, accepted)))
    for inside, outside in cut:
        if first == "other":
            outside.sendall(b"?")
            with contextlib.suppress(ConnectionError):
                inside.recv(1)
        assert_cut(inside)
        outside.setblocking(False)
        with pytest.raises((BlockingIOError, ConnectionError)):
            outside.recv(6)


def test_a_guest_gets_its_address_by_dhcp(box):
    guest = Guest(box, 1)
    guest.ip("address flush dev eth0")
    box.daemon(*TAPS, *ALLOW)
    lease = f"--dhcp-range={guest.address4},{guest.address4}"
    box.popen(["dnsmasq", "-dC/dev/null", "--port=0", "--no-ping", "--leasefile-ro", lease])
    client = guest.run("busybox udhcpc -fnq -i eth0 -T1 -t15 -s /bin/true", check=True)
    assert f"lease of {guest.address4} obtained" in client.stderr


def test_a_link_without_an_address_is_reported(box):
    daemon = box.daemon(*TAPS)
    box.ip("link add tap1 type veth peer name other")
    assert "no address" in daemon.audit.wait(event="policy", action="problem")["detail"]
    box.ip("address add 172.16.1.1/24 dev tap1")
    wait_for(lambda: "problem" not in sandboxes(box, daemon)["tap1"], "the report to end")


def bridge(box, guest, through_iptables):
    box.sysctl("net.bridge.bridge-nf-call-iptables", through_iptables)
    box.ip(
        "link add br0 type bridge",
        "link set br0 up",
        f"address flush dev {guest.link}",
        f"link set {guest.link} master br0",
        f"address add {guest.gateway4}/24 dev br0",
    )
    guest.ip("neighbour flush all")


@pytest.mark.parametrize("through_iptables", [0, 1])
def test_a_bridged_tap_is_closed_and_reported(box, through_iptables):
    guest = Guest(box, 1)
    daemon = box.daemon(*TAPS, *ALLOW)
    bridge(box, guest, through_iptables)
    assert "bridge" in daemon.audit.wait(event="policy", action="problem")["detail"]
    assert "tap1 is closed" in daemon.stderr()
    for _ in "running", "stopped":
        assert not fetch(guest, f"http://{EVIL4}/", "--max-time", "0.5")
        daemon.stop()
    assert not box.witness.packets(EVIL4)
    box.postern("down", check=True)
    wait_for(lambda: fetch(guest, f"http://{EVIL4}/"), "the control")


@pytest.mark.parametrize("through_iptables", [0, 1])
def test_guests_work_beside_dockers_rules_routed_or_behind_a_bridge(box, through_iptables):
    routed, bridged = Guest(box, 1), Guest(box, 2, name="vnet2")
    bridge(box, bridged, through_iptables)
    docker = """
        table ip filter { chain FORWARD { type filter hook forward priority 0; policy drop; }; }
        table ip nat {
            chain PREROUTING {
                type nat hook prerouting priority -100
                fib daddr type local tcp dport 1-65535 dnat to 172.17.0.2
            }
        }
    """
    box.run("nft -f -", input=docker, check=True)
    box.daemon(*TAPS, "--interface", "br0", *ALLOW)
    for guest in routed, bridged:
        assert fetch(guest, "https://example.com/", "-4")
        assert not fetch(guest, f"http://{EVIL4}/")
        udp(guest, EVIL4).sendto(b"secret", (EVIL4, 443))
    assert not box.witness.packets(EVIL4)


def get(guest: Namespace, host):
    with guest.connect(WEB4, 80) as client:
        client.sendall(f"GET / HTTP/1.1\r\nHost: {host}\r\n\r\n".encode())
        return int(client.recv(4096).split()[1])


def test_two_hundred_guests_have_their_own_policies_and_disturb_no_other(lab, box):
    count = 200
    resource.setrlimit(resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2)
    for n in range(count):
        rules = f"g{n}.wild.example.com, '{PEER}:7000'"
        (box.dir / f"tap{n}.yaml").write_text(f"version: 1\nallow: [{rules}]\n")
    daemon = box.daemon(*TAPS, "--policy-dir", box.dir)
    listener = box.internet.listen(PEER, 7000)
    guests = [Guest(box, 0, ipv6=False)]
    steady = guests[0].connect(PEER, 7000), box.internet.accept(listener)
    for n in range(1, count):
        guests.append(Guest(box, n, ipv6=False))
        assert_talks(*steady)
    daemon.audit.wait_many(count, event="policy", action="add")
    assert len({each["policy"] for each in sandboxes(box, daemon).values()}) == count

    for n, guest in enumerate(guests):
        assert get(guest, f"g{n}.wild.example.com") == 200
        assert get(guest, f"g{(n + 1) % count}.wild.example.com") == 403
    arrived = lab.web.log.wait_many(count)
    assert sorted(each["host"] for each in arrived) == sorted(
        f"g{n}.wild.example.com" for n in range(count)
    )


def test_one_guests_flood_leaves_room_for_the_others(box):
    resource.setrlimit(resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2)
    rude, polite = Guest(box, 1), Guest(box, 2)

    def few_descriptors():
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))

    daemon = box.daemon(*TAPS, "--allow", "*.wild.example.com", preexec_fn=few_descriptors)
    for _ in range(1000):
        with contextlib.suppress(ConnectionError):
            rude.connect(WEB4, 80)
    daemon.audit.wait(event="connect", reason="limit", sandbox="tap1")

    def flood():
        sender = udp(rude, DNS4)
        for n in range(30_000):
            sender.sendto(question(f"n{n}.example.net"), (DNS4, 53))
            sender.sendto(b"noise", (EVIL4, 1 + n % 50))

    flooding = rude.spawn(flood)
    served = 0
    while not served or not flooding.done():
        assert rcode(udp(polite, DNS4), f"n{served % 9}.wild.example.com") == NOERROR
        assert get(polite, "www.wild.example.com") == 200
        served += 1
    flooding.result()
    assert not daemon.audit.records(sandbox="tap2", verdict="deny")
    assert not box.witness.packets(EVIL4)


@pytest.mark.parametrize("rule", ["udp://0.0.0.0/0:123", "udp://example.com:123", "--observe"])
def test_a_new_address_of_the_host_is_closed_and_changes_no_guests_rules(box, rule):
    guest = Guest(box, 1)
    daemon = box.daemon(*TAPS, *([rule] if rule.startswith("-") else ["--allow", rule]))
    listing = "nft --handle list chain inet postern udp_rules_1"
    before = box.run(listing, check=True).stdout
    neighbour = Guest(box, 2)
    daemon.audit.wait(action="add", sandbox="tap2")
    assert_prohibited(neighbour, guest.gateway4, 123)
    assert_prohibited(guest, neighbour.gateway4, 123)
    assert box.run(listing).stdout == before
