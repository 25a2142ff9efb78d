"""--match-user and --except-user: one user is filtered, and the one beside it is not."""

import contextlib
import signal
import socket
from pathlib import Path

import pytest
from controlling import operate
from probes import (
    IP_FREEBIND,
    NOERROR,
    NXDOMAIN,
    assert_cut,
    assert_rejected,
    assert_talks,
    question,
    rcode,
    sockets_owned_by,
    udp,
)

from lab import EVIL4, EVIL6, OTHER_USER, SPARE4, SPARE6, USER, WEB4, wait_for
from lab.netns import family
from lab.topology import UIDS, bracket

MATCH = "--match-user", USER, "--allow", "example.com"
PEER = SPARE4[1]


def agent():
    return sockets_owned_by(UIDS[USER])


def fetch(box, url, user):
    return box.run(["curl", "-fsS", url], user=user).returncode == 0


@pytest.fixture
def subuids():
    path = Path("/etc/subuid")
    yield path
    path.unlink(missing_ok=True)


@pytest.mark.parametrize("address", [EVIL4, EVIL6])
def test_the_matched_user_is_filtered_and_no_other(box, address):
    daemon = box.daemon(*MATCH)
    url = f"http://{bracket(address)}/"
    assert fetch(box, "https://example.com/", USER)
    assert not fetch(box, url, USER)
    with agent():
        assert_rejected(udp(box, address), address, 443)
        assert rcode(udp(box, PEER), "evil.example.net") == NXDOMAIN
    assert not box.witness.packets(address)
    daemon.audit.wait(event="packet", verdict="deny", sandbox=USER, uid=UIDS[USER])

    assert fetch(box, url, OTHER_USER)
    assert fetch(box, "https://evil.example.net/", OTHER_USER)
    assert not daemon.audit.records(host="evil.example.net", verdict="allow")


@pytest.mark.parametrize("owner", [USER, UIDS[USER]])
def test_subordinate_uids_are_the_users(box, subuids, owner):
    subuids.write_text(f"other:3000:10\n{owner}:2000:300\n")
    box.daemon(*MATCH)
    for uid in 2000, 2047, 2048, 2299:
        with sockets_owned_by(uid):
            assert_rejected(udp(box, EVIL4), EVIL4, 443)
    assert not box.witness.packets(EVIL4)
    for uid in 1999, 2300, 3000:
        with sockets_owned_by(uid):
            udp(box, EVIL4).sendto(b"free", (EVIL4, 443))
    assert len(box.witness.packets(EVIL4)) == 3


def test_an_oversized_list_of_subordinate_uids_is_refused(box, subuids):
    with subuids.open("wb") as file:
        file.truncate((64 << 20) + 1)
    done = box.postern("daemon", *MATCH)
    assert done.returncode != 0
    assert "cannot read /etc/subuid: File too large" in done.stderr


def test_each_user_gets_its_own_policy(box):
    (box.dir / f"{USER}.yaml").write_text("version: 1\nallow: [mirror.example.com]\n")
    box.daemon(
        *("--match-user", USER, "--match-user", OTHER_USER, "--policy-dir", box.dir),
        policy="version: 1\nallow: [example.com]\n",
    )
    hosts = "example.com", "mirror.example.com"
    assert [fetch(box, f"https://{host}/", USER) for host in hosts] == [False, True]
    assert [fetch(box, f"https://{host}/", OTHER_USER) for host in hosts] == [True, False]


@pytest.mark.parametrize(
    "line", ["alow: [example.com]", "credentials: [{host: example.com, file: /missing}]"]
)
def test_a_bad_file_at_the_start_closes_its_own_user_only(box, line):
    own, url = box.dir / f"{USER}.yaml", "https://example.com/"
    own.write_text(f"version: 1\n{line}\n")
    users = "--match-user", USER, "--match-user", OTHER_USER
    daemon = box.daemon(*users, "--policy-dir", box.dir, "--allow", "example.com")
    assert f"{USER} is closed: {own}:2" in daemon.stderr()
    assert operate(box, daemon, "reload").returncode == 2
    assert not box.run(["curl", "--resolve", f"example.com:443:{WEB4}", url], user=USER).stdout
    assert not box.witness.packets(WEB4)
    assert fetch(box, url, OTHER_USER)
    own.write_text("version: 1\n")
    operate(box, daemon, "reload", check=True)
    assert fetch(box, url, USER)


@pytest.mark.parametrize("local", ["127.0.0.1", "::1", "own"])
def test_a_local_service_needs_a_rule(box, local):
    address = box.address4 if local == "own" else local
    proxy, database = box.listen(address, 3128), box.listen(address, 5432)
    daemon = box.daemon(*MATCH, "--allow", f"{bracket(address)}:5432")
    with agent():
        allowed, denied = box.connect(address, 5432), box.connect(address, 3128)
        assert_rejected(udp(box, address), address, 3128)
    assert_talks(allowed, box.accept(database))
    with contextlib.suppress(OSError):
        denied.sendall(b"\x05\x01\x00")
    daemon.audit.wait(event="connect", verdict="deny", port=3128)
    proxy.setblocking(False)
    with pytest.raises(BlockingIOError):
        proxy.accept()


def test_others_reach_the_users_server_over_old_and_new_connections(box):
    with agent():
        server = box.listen("0.0.0.0", 3000)

    def connect_all():
        for namespace, address in (box, "127.0.0.1"), (box.internet, box.address4):
            client = namespace.connect(address, 3000)
            with agent():
                accepted = box.accept(server)
            yield accepted, client

    old = list(connect_all())
    box.daemon(*MATCH)
    for accepted, client in *old, *connect_all():
        assert_talks(accepted, client)


@pytest.mark.parametrize("first", ["user", "server"])
@pytest.mark.parametrize("where", ["far", "loopback"])
def test_the_users_old_connections_are_cut_and_others_live(box, where, first):
    home, address = (box.internet, PEER) if where == "far" else (box, "127.0.0.1")
    listener = home.listen(address, 7000)
    free, free_end = box.connect(address, 7000), home.accept(listener)
    with agent():
        old = box.connect(address, 7000)
    far_end = home.accept(listener)
    box.daemon(*MATCH)
    if first == "server":
        far_end.sendall(b"?")
        with contextlib.suppress(ConnectionError):
            old.recv(1)
    assert_cut(old)
    assert_talks(free_end, free)
    far_end.setblocking(False)
    with pytest.raises((BlockingIOError, ConnectionError)):
        far_end.recv(6)


def stall(sender):
    """Fills the far end's window, so that the rest waits in the sender."""
    sender.setblocking(False)
    sent = 0
    with contextlib.suppress(BlockingIOError):
        while True:
            sent += sender.send(bytes(4096))
    return sent


def drain(receiver, patience):
    receiver.settimeout(patience)
    received = 0
    with contextlib.suppress(OSError):
        while data := receiver.recv(1 << 20):
            received += len(data)
    return received


def test_a_closed_socket_of_the_user_sends_nothing_more_but_anothers_does(box):
    listener = box.internet.listen(PEER, 7000)
    with agent():
        old = box.connect(PEER, 7000)
    old_end, port = box.internet.accept(listener), old.getsockname()[1]
    held = stall(old)
    old.close()
    box.daemon(*MATCH)
    box.witness.clear()

    free = box.connect(PEER, 7000)
    sent = stall(free)
    free.close()
    assert drain(box.internet.accept(listener), 10) == sent
    assert drain(old_end, 0.5) < held
    assert not any(packet.payload for packet in box.witness.packets(PEER, source_port=port))


def test_nothing_answers_the_user_at_a_forged_address(box):
    daemon = box.daemon(*MATCH)
    for port in 53, 443:
        with agent():
            forger = udp(box, SPARE6[1])
        forger.setsockopt(socket.IPPROTO_IP, IP_FREEBIND, 1)
        forger.bind((EVIL6, 4000 + port))
        assert_rejected(forger, SPARE6[1], port, question("secret.example.net"))
    assert fetch(box, "https://example.com/", USER)
    assert not box.witness.packets(EVIL6)
    assert not daemon.audit.records(host="secret.example.net")


def test_one_sandbox_cannot_use_the_resolver_of_another(lab, box):
    (box.dir / f"{USER}.yaml").write_text("version: 1\nallow: ['*.wild.example.com']\n")
    box.daemon("--all", "--match-user", USER, "--policy-dir", box.dir)
    for line in box.run("ss -Hlun4", check=True).stdout.splitlines():
        port = int(line.split()[3].rpartition(":")[2])
        udp(box, PEER).sendto(question("secret.wild.example.com"), ("127.0.0.1", port))
    with agent():
        assert rcode(udp(box, PEER), "fine.wild.example.com") == NOERROR
    assert "fine" in str(lab.dns.queries())
    assert "secret" not in str(lab.dns.queries())


@pytest.mark.parametrize("address", [EVIL4, EVIL6])
def test_an_excepted_user_is_free_even_while_the_daemon_is_dead(box, address):
    daemon = box.daemon("--all", "--except-user", OTHER_USER, "--allow", "example.com")
    url = f"http://{bracket(address)}/"
    for _ in "running", "dead":
        box.witness.clear()
        assert not fetch(box, url, USER)
        assert not fetch(box, url, "root")
        assert not box.witness.packets(address, syn=True)
        assert fetch(box, url, OTHER_USER)
        assert fetch(box, "https://evil.example.net/", OTHER_USER)
        daemon.stop(signal.SIGKILL)


def test_an_excepted_users_closed_socket_delivers_what_it_held(box):
    listener = box.internet.listen(PEER, 7000)
    box.daemon("--all", "--except-user", "root")
    free = box.connect(PEER, 7000)
    sent = stall(free)
    free.close()
    assert drain(box.internet.accept(listener), 10) == sent


@pytest.mark.parametrize("address", [SPARE4[1], SPARE6[1]])
def test_a_udp_rule_passes_for_the_user(box, address):
    server = udp(box.internet, address, bind=123)
    daemon = box.daemon(*MATCH, "--allow", f"udp://{bracket(address)}:123")
    with agent():
        client = box.socket(family(address), socket.SOCK_DGRAM)
    client.sendto(b"time?", (address, 123))
    server.sendto(b"noon", server.recvfrom(9)[1])
    assert client.recv(9) == b"noon"
    assert_rejected(client, address, 124)
    wait_for(lambda: daemon.audit.records(event="packet", verdict="allow", sandbox=USER), "a flow")
    assert not box.witness.packets(address, port=124)
