"""`ask: true`: a request waits for a person, and nothing of it leaves until then."""

import hashlib
import json
import os
import re
from pathlib import Path

import pytest
from controlling import Prompt, ask, held, operate
from guests import Guest
from http2_client import Http2Client
from inspecting import (
    H1,
    H2,
    SCRIPTED,
    SCRIPTED_ADDRESS,
    ScriptedOrigin,
    arrivals,
    curl,
    each_client,
    each_origin,
    policy,
)
from streams import read_until, response

from lab import PATIENCE_S, wait_for
from lab.topology import HTTP1_ONLY, HTTP2_ONLY, UIDS, USER

pytestmark = pytest.mark.usefixtures("app")

ADDRESS = {H1: HTTP1_ONLY, H2: HTTP2_ONLY}
NOT_APPROVED = (403, "not-approved")
MIB = 1 << 20


def asking(host=H1):
    return policy(
        {"host": host, "methods": ["GET"], "paths": ["/free"]},
        {"host": host, "methods": ["GET", "POST"], "paths": ["/ask/**"], "ask": True},
    )


def post(inside, path="/ask/", body=b"hello", headers=b""):
    """Sends a request in plain HTTP, and returns its connection."""
    client = inside.connect(H1, 80)
    head = f"POST {path} HTTP/1.1\r\nHost: {H1}\r\nContent-Length: {len(body)}\r\n"
    client.sendall(head.encode() + headers + b"\r\n" + body)
    return client


def verdict(client):
    answer = response(client)
    return answer.status, answer.getheader("postern-reason", "")


def approve(box, inside, request):
    operate(box, inside, "approve", request["id"], check=True)


def assert_gone(box, inside, request):
    assert ask(box, inside, "approvals") == []
    for action in "approve", "reject":
        late = operate(box, inside, action, request["id"])
        assert (late.returncode, late.stdout) == (1, "")
        assert "lapsed, or was already decided" in late.stderr


@pytest.mark.parametrize(
    ("version", "scheme", "host"),
    [("1.1", "https", H1), ("1.1", "https", H2), ("2", "https", H1), ("2", "https", H2),
     ("1.1", "http", H1)],
)  # fmt: skip
def test_an_approval_releases_that_request_once(box, guard, app, version, scheme, host):
    inside, body = guard(policy=asking(host)), os.urandom(300_000)
    (inside.dir / "body").write_bytes(body)
    url, digest = f"{scheme}://{host}/ask/pulls?draft=1", hashlib.sha256(body).hexdigest()
    sending = curl, inside, version, url, "--data-binary", "@body"

    client = inside.spawn(*sending)
    [first] = held(box, inside)
    expected = {"method": "POST", "url": url, "host": host, "path": "/ask/pulls"}
    expected |= {"query": "draft=1", "body_size": len(body), "body_sha256": digest}
    assert first.items() >= expected.items()
    assert not box.witness.packets(ADDRESS[host])
    approve(box, inside, first)
    arrived = client.result(PATIENCE_S).json()
    assert (arrived["uri"], arrived["sha256"]) == ("/ask/pulls?draft=1", digest)

    client = inside.spawn(*sending)
    [second] = held(box, inside)
    assert second["id"] != first["id"]
    assert operate(box, inside, "approve", first["id"]).returncode == 1
    assert ask(box, inside, "reject", second["id"])["id"] == second["id"]
    assert client.result(PATIENCE_S).verdict == NOT_APPROVED
    assert_gone(box, inside, second)
    assert arrivals(app.log) == [("POST", "/ask/pulls?draft=1")]


def test_an_approval_covers_neither_a_twin_nor_the_rest_of_the_connection(box, app):
    inside = box.daemon(policy=asking())
    one = post(inside)
    held(box, inside)
    twin = post(inside)
    first, second = held(box, inside, 2)
    approve(box, inside, second)
    assert verdict(twin) == (200, "")
    twin.sendall(f"POST /ask/more HTTP/1.1\r\nHost: {H1}\r\nContent-Length: 0\r\n\r\n".encode())
    assert [each["path"] for each in held(box, inside, 2)] == ["/ask/", "/ask/more"]
    assert arrivals(app.log) == [("POST", "/ask/")]
    approve(box, inside, first)
    assert verdict(one) == (200, "")


def test_the_log_has_the_hold_the_decision_and_the_request(box):
    inside = box.sandbox(policy=asking())
    for action, user, outcome in ("approve", USER, "allow"), ("reject", "root", "deny"):
        client = post(inside, "/ask/?token=secret", b"secret")
        [request] = held(box, inside)
        operate(box, inside, action, request["id"], user=user, check=True)
        response(client)
        hold, decision, result = inside.audit.wait_many(3, approval=request["id"])
        assert (hold["event"], hold["action"], hold["path"]) == ("request", "held", "/ask/")
        assert (decision["event"], decision["action"]) == ("control", action)
        assert (decision["uid"], decision["body_sha256"]) == (UIDS[user], request["body_sha256"])
        assert (result["event"], result["verdict"]) == ("request", outcome)
    assert "secret" not in inside.audit.path.read_text()


@each_client
def test_a_request_lapses_when_its_time_is_up(box, guard, version):
    inside = guard("--approval-timeout", "4s", policy=asking())
    client = inside.spawn(curl, inside, version, f"https://{H1}/ask/", "-d", "hello")
    [request] = held(box, inside)
    assert request["expires_in_ms"] <= 4000
    assert client.result(PATIENCE_S).verdict == NOT_APPROVED
    assert_gone(box, inside, request)
    assert not box.witness.packets(HTTP1_ONLY)


def test_a_request_lapses_when_its_rule_no_longer_asks(box, guard):
    inside = guard(policy=asking())
    client = post(inside)
    [request] = held(box, inside)
    assert 100_000 < request["expires_in_ms"] <= 120_000
    inside.policy.write_text(policy({"host": H1, "inspect": True}))
    operate(box, inside, "reload", check=True)
    assert verdict(client) == NOT_APPROVED
    assert_gone(box, inside, request)
    assert not box.witness.packets(HTTP1_ONLY)
    assert verdict(post(inside)) == (200, "")


def test_a_request_lapses_when_its_client_leaves(box, guard):
    inside = guard(policy=asking())
    plain, secure, streams = post(inside), inside.tls(H1), Http2Client(inside, H1)
    secure.sendall(f"GET /ask/ HTTP/1.1\r\nHost: {H1}\r\n\r\n".encode())
    cancelled = streams.request("GET", "/ask/cancelled")
    streams.request("GET", "/ask/abandoned")
    requests = held(box, inside, 4)
    streams.cancel(cancelled)
    held(box, inside, 3)
    for client in plain, secure, streams.socket:
        client.close()
    for request in requests:
        inside.audit.wait(approval=request["id"], verdict="deny", reason="not-approved")
    assert_gone(box, inside, requests[0])
    assert not box.witness.packets(HTTP1_ONLY)


def test_a_new_worker_knows_no_held_request(box):
    inside = box.daemon(policy=asking())
    post(inside)
    [request] = held(box, inside)
    inside.kill_worker()
    assert_gone(box, inside, request)
    assert not box.witness.packets(HTTP1_ONLY)


@each_origin
def test_a_client_that_expects_100_is_asked_for_its_body(box, host):
    inside = box.daemon(policy=asking(host))
    client = inside.tls(host)
    head = f"POST /ask/ HTTP/1.1\r\nHost: {host}\r\nExpect: 100-continue\r\n"
    client.sendall(head.encode() + b"Transfer-Encoding: chunked\r\n\r\n")
    assert read_until(client, b"\r\n\r\n").startswith(b"HTTP/1.1 100 ")
    client.sendall(b"2\r\nhe\r\n")
    assert ask(box, inside, "approvals") == []  # It is not whole yet.
    client.sendall(b"3\r\nllo\r\n0\r\nX-Note: last\r\n\r\n")
    [request] = held(box, inside)
    assert request["body_preview"] == "hello"
    assert "x-note: last" in operate(box, inside, "approvals").stdout.lower()
    assert not box.witness.packets(ADDRESS[host])
    approve(box, inside, request)
    assert json.loads(response(client).body)["sha256"] == request["body_sha256"]


@each_origin
def test_other_streams_flow_while_one_is_held(box, app, host):
    inside = box.daemon(policy=asking(host))
    client = Http2Client(inside, host)
    waiting = client.request("POST", "/ask/", end=False)
    client.send(waiting, bytes(5 * MIB), end=True)
    [request] = held(box, inside)
    assert client.fetch("GET", "/free").verdict == (200, "")
    assert arrivals(app.log) == [("GET", "/free")]
    approve(box, inside, request)
    assert json.loads(client.response(waiting).body)["size"] == 5 * MIB


def test_a_sandbox_has_room_for_32_requests(box):
    full, other = Guest(box, 1), Guest(box, 2)
    inside = box.daemon("--interface", "tap*", policy=asking())
    for _ in range(32):
        post(full)
    requests = held(box, inside, 32)
    refusal = response(post(full))
    assert (refusal.status, refusal.getheader("postern-reason")) == (429, "limit")
    assert int(refusal.getheader("retry-after")) > 0
    post(other)
    held(box, inside, 33)
    [only] = ask(box, inside, "approvals", "--sandbox", "tap2")
    assert only["sandbox"] == "tap2"
    operate(box, inside, "reject", requests[0]["id"], check=True)
    post(full)
    held(box, inside, 33)
    assert not box.witness.packets(HTTP1_ONLY)


def test_a_crowd_hides_no_sandbox(box):
    guests = [Guest(box, number) for number in range(1, 6)]
    inside = box.daemon("--interface", "tap*", "--workers=1", policy=asking())
    for guest in guests[:4] * 32:
        post(guest)
    held(box, inside, 128)
    post(guests[4])
    [last] = wait_for(lambda: ask(box, inside, "approvals", "--sandbox", "tap5"), "a request")
    assert last["id"] not in [each["id"] for each in held(box, inside, 128)]


def test_held_bodies_and_urls_are_bounded(box, app):
    inside = box.daemon(policy=asking())
    inside.run(f"truncate -s {256 * MIB} largest; truncate -s {256 * MIB + 1} large", check=True)

    def upload(name, *framing):
        return curl(inside, "1.1", f"https://{H1}/ask/", "-XPOST", "-T", name, *framing)

    for framing in [], ["-H", "Transfer-Encoding: chunked"]:
        assert upload("large", *framing).verdict == (413, "limit")
    longest = "/ask/?".ljust(16 << 10, "a")
    assert verdict(post(inside, longest + "a")) == (414, "limit")

    clients = []
    for count in 1, 2:
        clients.append(inside.spawn(upload, "largest"))
        first, *_ = held(box, inside, count)
    assert upload("largest").verdict == (429, "limit")
    assert not box.witness.packets(HTTP1_ONLY)
    approve(box, inside, first)
    assert clients[0].result(2 * PATIENCE_S).json()["size"] == 256 * MIB
    post(inside, longest, bytes(MIB))
    assert held(box, inside, 2)[1]["url"] == f"http://{H1}{longest}"


@each_client
@each_origin
def test_large_bodies_wait_on_disk_and_arrive_whole(box, guard, version, host):
    inside = guard(policy=asking(host))
    bodies = {name: os.urandom(size) for name, size in [("a", 9 * MIB + 1), ("b", 2 * MIB)]}
    clients = {}
    for name, body in bodies.items():
        (inside.dir / name).write_bytes(body)
        sending = f"https://{host}/ask/{name}", "--data-binary", f"@{name}"
        clients[name] = inside.spawn(curl, inside, version, *sending)
    requests = held(box, inside, 2)
    links = Path(f"/proc/{inside.worker_pid()}/fd").iterdir()
    [spool] = [link for link in links if "spool" in os.path.realpath(link)]
    assert spool.stat().st_size > 10 * MIB
    for request in requests:
        name = request["path"][-1]
        digest = hashlib.sha256(bodies[name]).hexdigest()
        assert request["body_sha256"] == digest
        approve(box, inside, request)
        assert clients[name].result(PATIENCE_S).json()["sha256"] == digest


def test_a_change_that_does_not_concern_a_request_leaves_it_waiting(box, guard):
    inside = guard(policy=asking())
    client, unfinished = post(inside), inside.connect(H1, 80)
    unfinished.sendall(f"POST /ask/ HTTP/1.1\r\nHost: {H1}\r\nContent-Length: 2\r\n\r\n1".encode())
    [before] = held(box, inside)
    operate(box, inside, "allow", "example.com", "--for", "1h", check=True)
    inside.policy.write_text(policy("mirror.example.com", *json.loads(asking())["allow"]))
    operate(box, inside, "reload", check=True)
    unfinished.sendall(b"2")
    first, second = held(box, inside, 2)
    assert first["id"] == before["id"]
    assert not box.witness.packets(HTTP1_ONLY)
    refused = operate(box, inside, "approve", first["id"], "--for", "1h")
    assert refused.returncode == 1 and "--for is for a host" in refused.stderr
    for request, each in (first, client), (second, unfinished):
        approve(box, inside, request)
        assert verdict(each) == (200, "")


def test_a_large_push_asks_once_and_shows_its_refs(lab, box, guard):
    host, branch = "git.example.com", f"large-{box.link}"
    inside = guard(
        policy=policy({"host": host, "paths": ["/**/git-receive-pack"], "ask": True}, host)
    )
    inside.run(
        f"git clone -q {lab.git.HTTPS} . && head -c 10M /dev/urandom >large && git add large"
        " && git commit -qm large",
        check=True,
        cwd=(clone := inside.run("mktemp -d", check=True).stdout.strip()),
    )
    commit = inside.run("git rev-parse HEAD", cwd=clone, check=True).stdout.strip()
    push = inside.popen(f"git push -q origin HEAD:{branch}", cwd=clone)
    [request] = held(box, inside)
    assert request["refs"] == [{"ref": f"refs/heads/{branch}", "old": "0" * 40, "new": commit}]
    assert request["body_size"] > 10 * MIB and not request["refs_cut"]
    shown = operate(box, inside, "approvals", check=True).stdout
    assert f"creates   refs/heads/{branch} at {commit}" in shown
    assert not [each for each in lab.web.log.records() if each["uri"].endswith("/git-receive-pack")]
    approve(box, inside, request)
    assert push.wait(PATIENCE_S) == 0
    assert (lab.git.dir / "repo.git/refs/heads" / branch).read_text().strip() == commit
    assert len(inside.audit.records(action="held")) == 1


@pytest.mark.parametrize("start", [b"", b"00", b"0003", b"0010push-cert\0ab", b"ffff" + b"a" * 40])
def test_a_push_that_cannot_be_read_says_so(box, start):
    inside = box.daemon(policy=asking())
    post(inside, "/ask/git-receive-pack", start)
    [request] = held(box, inside)
    assert (request["refs"], request["refs_cut"]) == ([], True)
    assert "may change refs that are not shown" in operate(box, inside, "approvals").stdout


def test_a_hostile_request_stays_text(box):
    inside = box.daemon(policy=asking())
    body = "\x1b[2J\r\n\x00\x7f\u202e\x9b\\x41 %n".encode() + b"." * 3000 + b"unseen"
    post(inside, '/ask/?%1b[2J"%n', body, b"X-Note: \xc2\x9b2J\r\n")
    [request] = held(box, inside)
    shown = operate(box, inside, "approvals", check=True).stdout
    assert re.fullmatch(r"[ -~\n]+", shown)
    assert f'POST http://{H1}/ask/?%1b[2J"%n\n' in shown
    assert r"\x1b[2J\x0d\x0a\x00\x7f\xe2\x80\xae\xc2\x9b\\x41 %n..." in shown
    assert r"\xc2\x9b2J" in shown
    assert f"{len(body)} bytes, SHA-256 {hashlib.sha256(body).hexdigest()}" in shown
    assert "the rest of the body is not shown" in shown
    assert request["id"] in shown
    assert "sandbox all" in shown


def test_the_approver_is_told_what_an_upgrade_opens(box):
    inside = box.daemon(
        policy=policy({"host": H1, "upgrade": True, "methods": ["GET"], "ask": True})
    )
    head = f"GET / HTTP/1.1\r\nHost: {H1}\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
    inside.connect(H1, 80).sendall(head.encode())
    held(box, inside)
    assert "websocket: approval opens a two-way stream" in operate(box, inside, "approvals").stdout


def test_mistakes_are_named(box):
    inside = box.daemon(policy=asking())
    assert operate(box, inside, "approvals", "--json").stdout == "[]\n"
    assert operate(box, inside, "approvals").stdout == "No request waits for approval.\n"
    for arguments, status, cause in [
        (["approve"], 2, "needs the ID"),
        (["approve", "é\udcff"], 2, "is not an ID"),
        (["approvals", "--sandbox", "tap9"], 1, "tap9"),
        (["approvals", "--watch"], 2, "needs a terminal"),
        (["approvals", "--watch", "--json"], 2, "--json"),
        (["daemon", "--all", "--approval-timeout", "soon"], 2, "--approval-timeout"),
        (["daemon", "--all", "--approval-timeout", "0s"], 2, "--approval-timeout"),
    ]:
        done = operate(box, inside, *arguments, errors="replace")
        assert (done.returncode, cause in done.stderr) == (status, True), done
    inside.stop()
    stopped = operate(box, inside, "approvals", "--json")
    assert (stopped.returncode, stopped.stdout) == (1, "")


def question(prompt, path):
    """Returns the number that an answer must have."""
    return prompt.expect(rf"POST http://{H1}{path}\s.*?'y (\d+)'.*?> ")[1]


def test_the_prompt_decides_one_request_at_a_time(box, guard, app):
    inside = guard(policy=asking())
    prompt = Prompt(box, "--state-dir", inside.state_dir)
    first = post(inside, "/ask/first")
    number = question(prompt, "/ask/first")
    second = post(inside, "/ask/second")
    held(box, inside, 2)
    for careless in "", "y", "yes", f"y {number}0", "y" * 500:
        prompt.type(careless + "\n")
        prompt.expect("Nothing was decided.*?> ")
    assert not box.witness.packets(HTTP1_ONLY)
    prompt.type(f"y {number}\n" * 3)
    assert verdict(first) == (200, "")
    prompt.type(f"n {question(prompt, '/ask/second')}\n")
    assert verdict(second) == NOT_APPROVED
    assert arrivals(app.log) == [("POST", "/ask/first")]
    prompt.expect("Waiting")
    inside.stop()
    prompt.type("\x04")
    assert prompt.process.wait(PATIENCE_S) == 0


def test_an_approved_get_is_not_sent_again_when_its_origin_closes(lab, box):
    scripted = ScriptedOrigin(lab, box)
    free = {"host": SCRIPTED, "paths": ["/free"]}
    inside = box.daemon(policy=policy(free, {"host": SCRIPTED, "paths": ["/ask"], "ask": True}))
    client = Http2Client(inside, SCRIPTED)
    first = client.request("GET", "/free")
    origin = scripted.accept()
    read_until(origin, b"\r\n\r\n")
    origin.sendall(b"HTTP/1.1 204 No Content\r\n\r\n")
    client.response(first)
    second = client.request("GET", "/ask")
    approve(box, inside, *held(box, inside))
    assert read_until(origin, b"\r\n\r\n").startswith(b"GET /ask ")
    origin.close()
    assert client.response(second).reset is not None
    assert len(box.witness.packets(SCRIPTED_ADDRESS, syn=True)) == 1


def test_an_address_rule_does_not_undo_ask(box):
    inside = box.daemon(policy=policy(f"{HTTP1_ONLY}:80", {"host": H1, "ask": True}))
    client = post(inside)
    [request] = held(box, inside)
    assert not any(packet.payload for packet in box.witness.packets(HTTP1_ONLY))
    approve(box, inside, request)
    assert verdict(client) == (200, "")


def test_an_answer_lands_only_on_the_request_that_it_was_for(box):
    inside = box.daemon(policy=asking())
    prompt = Prompt(box, "--state-dir", inside.state_dir)
    prompt.type("".join(f"y {guess}\n" for guess in range(100, 300)))
    prompt.expect("y 299")
    leaving = post(inside, "/ask/first")
    stale = question(prompt, "/ask/first")
    post(inside, "/ask/second")
    held(box, inside, 2)
    leaving.close()
    prompt.expect("has lapsed")
    question(prompt, "/ask/second")
    for answer in "yn":
        prompt.type(f"{answer} {stale}\n")
        prompt.expect("Nothing was decided.*?> ")
    prompt.type("\x04")
    assert prompt.process.wait(PATIENCE_S) == 0
    assert [each["path"] for each in held(box, inside)] == ["/ask/second"]
    assert not box.witness.packets(HTTP1_ONLY)
