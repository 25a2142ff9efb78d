"""`postern daemon --interface` on a host whose guest is a real machine, with a hostile root."""

import select
import signal
import socket

import pytest

from claims import POLICY, assert_verified
from lab import EVIL4, EVIL6, MIRROR4, WEB4, WEB6
from lab.netns import family
from lab.topology import bracket

CURL = "curl --silent --show-error --max-time 20"


@pytest.fixture(scope="module")
def guest(boot_shared):
    return boot_shared(tap="tap0", configure=False)


@pytest.fixture(scope="module")
def daemon(guest):
    """The guest gets its address by DHCP, once it is filtered."""
    host = guest.box
    policies = host.dir / "policies"
    policies.mkdir()
    (policies / "tap0.yaml").write_text(POLICY)
    started = host.daemon(
        "--interface", "tap*", "--policy-dir", policies, policy="allow: [mirror.example.com]"
    )
    host.popen([
        "dnsmasq", "--keep-in-foreground", "--conf-file=/dev/null", "--port=0", "--user=root",
        "--pid-file=", "--leasefile-ro", "--no-ping", f"--interface={guest.tap}",
        f"--dhcp-range={guest.address4},{guest.address4}",
    ])  # fmt: skip
    guest.run("sysctl net.ipv6.conf.eth0.accept_dad=0 && dhclient -1 eth0", check=True)
    guest.run(f"ip address add {guest.address6}/64 dev eth0", check=True)
    guest.run(f"ip route add default via {guest.gateway6}", check=True)
    return started


@pytest.fixture(autouse=True)
def witness(lab, guest, daemon):
    lab.web.reset()
    guest.box.witness.clear()
    return guest.box.witness


def send(guest, protocol, address, port):
    guest.run(["timeout", "10", "bash", "-c", f"echo x >/dev/{protocol}/{address}/{port}"])


def assert_allowed(guest, flag="-4"):
    assert "hello from" in guest.run(f"{CURL} {flag} https://example.com/", check=True).stdout


def test_dhcp_gave_the_guest_its_address(guest):
    assert f"inet {guest.address4}/24" in guest.run("ip address show eth0").stdout
    assert f"default via {guest.gateway4}" in guest.run("ip route").stdout


@pytest.mark.parametrize(("flag", "origin"), [("-4", WEB4), ("-6", WEB6)])
def test_an_allowed_request_arrives_from_the_host(lab, guest, daemon, flag, origin):
    assert_allowed(guest, flag)
    assert lab.web.log.wait(address=origin)["client"] in (guest.box.address4, guest.box.address6)
    daemon.audit.wait(event="connect", verdict="allow", sandbox="tap0", host="example.com")


def test_nothing_denied_arrives(lab, guest, daemon, witness):
    assert guest.run(f"{CURL} https://evil.example.net/").returncode != 0
    for address in EVIL4, EVIL6:
        lie = f"--resolve example.com:443:{bracket(address)}"
        assert guest.run(f"{CURL} {lie} https://example.com/").returncode != 0
        guest.run(f"ping -c 1 -W 1 {address}; dig +tries=1 @{address} secret.example.net")
        send(guest, "tcp", address, 22)
        send(guest, "udp", address, 443)
    # The policy of the other guests allows this one.
    other = f"--resolve mirror.example.com:443:{MIRROR4} https://mirror.example.com/"
    assert guest.run(f"{CURL} {other}").returncode != 0
    assert_allowed(guest)
    daemon.audit.wait(verdict="deny", sandbox="tap0", reason="destination-mismatch")
    assert [witness.packets(address) for address in (EVIL4, EVIL6, MIRROR4)] == [[], [], []]
    assert "example.net" not in str(lab.dns.queries())


def test_verify_passes_inside_the_guest(lab, guest, daemon, witness):
    guest.put_postern()
    guest.write("/etc/ssl/certs/ca-certificates.crt", daemon.bundle.read_text())
    assert_verified(lab, witness, guest, open="root")


def test_the_host_is_out_of_reach(guest):
    host = guest.box
    for address in guest.gateway4, guest.gateway6, host.address4, host.address6:
        stream, datagrams = (
            host.listen(address, 8000),
            host.socket(family(address), socket.SOCK_DGRAM),
        )
        datagrams.bind((address, 8000))
        guest.run(f"{CURL} http://{bracket(address)}:8000/")
        send(guest, "udp", address, 8000)
        assert guest.run(f"ping -c 1 -W 1 {address}").returncode != 0
        assert select.select([stream, datagrams], [], [], 0)[0] == []
        host.connect(address, 8000)
        host.accept(stream)
    assert_allowed(guest)


@pytest.mark.parametrize("forged", ["10.100.200.2", "fd00:100:200::2"])
def test_a_forged_source_gets_nothing_out(guest, daemon, witness, forged):
    # An earlier test's idle connection to an origin would say goodbye meanwhile.
    guest.box.postern("reload", "--state-dir", daemon.state_dir, check=True)
    witness.clear()
    flag = "-6" if ":" in forged else "-4"
    guest.run(f"ip address add {forged} dev eth0", check=True)
    try:
        origin = bracket(WEB6 if ":" in forged else WEB4)
        request = f"--interface {forged} --resolve example.com:443:{origin} https://example.com/"
        assert guest.run(f"{CURL} --connect-timeout 3 {request}").returncode != 0
        guest.run(
            f"dig +tries=1 +time=1 -b {forged} @{EVIL6 if ':' in forged else EVIL4} example.com"
        )
    finally:
        guest.run(f"ip address del {forged} dev eth0")
    # Not even an answer to the forged address, which would carry the guest's bytes elsewhere.
    assert witness.packets() == []
    assert_allowed(guest, flag)


def test_a_killed_daemon_leaves_the_guest_closed_until_down(guest, daemon, witness):
    daemon.stop(signal.SIGKILL)
    for address in EVIL4, EVIL6:
        send(guest, "tcp", address, 80)
        send(guest, "udp", address, 443)
    assert witness.packets() == []
    # The control for every test above: without the rules, the host forwards all of it.
    guest.box.postern("down", "--state-dir", daemon.state_dir, check=True)
    for address in EVIL4, EVIL6:
        guest.run(f"{CURL} http://{bracket(address)}/", check=True)
        assert witness.packets(address, syn=True)
