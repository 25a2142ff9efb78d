"""Inspected hosts: resumed TLS sessions, and origins' connections that are used again."""

import contextlib
import select
import ssl

import pytest
from controlling import operate
from guests import Guest
from inspecting import (
    SCRIPTED,
    SCRIPTED_ADDRESS,
    ScriptedOrigin,
    curl,
    each_pairing,
    inspected,
    policy,
)
from streams import read_rest, read_until, response

from lab import wait_for

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"


class Scene:
    """Two guests of one worker, and an origin that the test plays."""

    def __init__(self, lab, box):
        self.box, self.origin = box, ScriptedOrigin(lab, box)
        self.first, self.second = Guest(box, 1), Guest(box, 2)
        text = policy({"host": "*.example.com", "inspect": True})
        self.daemon = box.daemon("--interface", "tap*", "--workers=1", policy=text)
        self.context = ssl.create_default_context(cafile=self.daemon.bundle)

    def ask(self, guest, method="GET", fields="", host=SCRIPTED, session=None):
        plain = guest.connect(SCRIPTED_ADDRESS, 443)
        client = self.context.wrap_socket(plain, server_hostname=host, session=session)
        client.sendall(f"{method} / HTTP/1.1\r\nHost: {host}\r\n{fields}\r\n".encode())
        return guest.cleanup.enter_context(client)

    def answer(self, client, origin):
        """Returns the client's session, once postern has seen its connection end."""
        read_until(origin, b"\r\n\r\n")
        origin.sendall(OK)
        assert response(client).body == b"ok"
        session, closed = client.session, len(self.daemon.audit.records(event="close"))
        client.close()
        self.daemon.audit.wait_many(closed + 1, event="close")
        return session

    def leave_open(self, **request):
        client, origin = self.ask(self.first, **request), self.origin.accept()
        self.session = self.answer(client, origin)
        return origin


@pytest.fixture
def scene(lab, box):
    return Scene(lab, box)


def test_the_next_connection_of_a_sandbox_takes_the_open_one_and_is_logged(scene):
    origin = scene.leave_open()
    scene.answer(scene.ask(scene.first), origin)
    first, second = scene.daemon.audit.records(event="connect", upstream=f"{SCRIPTED_ADDRESS}:443")
    assert first["conn"] != second["conn"] and "left open" in second["detail"]
    first, second = scene.daemon.audit.records(event="close")
    assert 0 < second["bytes_up"] < first["bytes_up"]
    assert read_rest(origin) == b""  # It is not kept for long.


@pytest.mark.parametrize("other", ["sandbox", "name", "method", "login", "policy"])
def test_an_open_connection_is_not_for_just_any_request(lab, scene, other):
    lab.dns.set("www.example.com", SCRIPTED_ADDRESS)
    left = scene.leave_open(fields="Authorization: NTLM abc\r\n" * (other == "login"))
    if other == "policy":
        operate(scene.box, scene.daemon, "reload", check=True)
    client = scene.ask(
        scene.second if other == "sandbox" else scene.first,
        "DELETE" if other == "method" else "GET",
        host="www.example.com" if other == "name" else SCRIPTED,
    )
    origin = scene.origin.accept()
    assert origin.session_reused == (other in ("method", "login"))
    scene.answer(client, origin)
    left.setblocking(False)
    with contextlib.suppress(ssl.SSLWantReadError, ConnectionResetError):
        assert left.recv(1) == b""


def test_a_kill_closes_an_open_connection(scene):
    origin = scene.leave_open()
    operate(scene.box, scene.daemon, "kill", check=True)
    assert select.select([origin], [], [], 1)[0]
    assert read_rest(origin) == b""


def test_what_an_idle_origin_says_is_no_ones_response(scene):
    stale = scene.leave_open()
    stale.sendall(b"HTTP/1.1 408 Timeout\r\nContent-Length: 0\r\n\r\n")
    assert read_rest(stale) == b""
    scene.answer(scene.ask(scene.first), scene.origin.accept())


def test_an_origin_that_closes_just_as_it_is_used_again_fails_no_request(scene):
    stale = scene.leave_open()
    client = scene.ask(scene.first)
    read_until(stale, b"\r\n\r\n")
    stale.close()
    scene.answer(client, scene.origin.accept())


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_a_clients_session_resumes_for_its_own_sandbox_and_host_alone(scene, version):
    scene.context.maximum_version = version
    scene.leave_open()
    assert scene.ask(scene.first, session=scene.session).session_reused
    assert not scene.ask(scene.second, session=scene.session).session_reused
    assert not scene.ask(scene.first, host="www.example.com", session=scene.session).session_reused


@each_pairing
def test_real_clients_share_a_connection_in_each_version(box, version, host):
    inside = inspected(box.daemon, host)
    for count in range(1, 4):
        assert curl(inside, version, f"https://{host}/", "-4").status == 200
        wait_for(lambda count=count: len(inside.audit.records(event="close")) == count, "its end")
    assert len(box.witness.packets(syn=True)) == 1
