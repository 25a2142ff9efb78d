"""Bodies stream through inspection, whichever version of HTTP each side speaks."""

import hashlib
import json
import random
import subprocess

import pytest
from http2_client import Http2Client
from inspecting import (
    ALLOWED,
    H1,
    H2,
    READ_ONLY,
    SCRIPTED,
    ScriptedOrigin,
    arrivals,
    curl,
    each_client,
    each_origin,
    each_pairing,
    inspected,
)
from streams import read_rest, read_until

LARGE = random.Random(2).randbytes(12 << 20)  # More than the windows and socket buffers hold.
LARGE_SHA256 = hashlib.sha256(LARGE).hexdigest()
HELLO_SHA256 = hashlib.sha256(b"hello").hexdigest()


@pytest.fixture(scope="module")
def large(lab):
    path = lab.web.files / "large.bin"
    path.write_bytes(LARGE)
    yield path
    path.unlink()


@each_pairing
def test_large_bodies_arrive_whole_with_and_without_a_length(box, large, version, host):
    inside = inspected(box.daemon, host)
    for source in large, "-":
        with large.open() as stdin:
            seen = curl(inside, version, f"https://{host}/up", "-T", source, stdin=stdin).json()
        assert seen["sha256"] == LARGE_SHA256
        assert ("content-length" in seen["headers"]) == (source == large)
    for query in "?sized", "":
        answer = curl(inside, version, f"https://{host}/files/large.bin{query}", "-o", "copy")
        assert answer.exit == 0
        assert hashlib.sha256((inside.dir / "copy").read_bytes()).hexdigest() == LARGE_SHA256


@each_client
def test_nginx_stores_and_serves_a_large_file(lab, guard, large, version):
    inside = inspected(guard, "example.com", methods=["GET", "PUT"], paths=["/files/*"])
    url = "https://example.com/files/stored.bin"
    assert curl(inside, version, url, "-T", large).status == 201
    assert curl(inside, version, url, "-o", "copy").exit == 0
    (lab.web.files / "stored.bin").unlink()
    assert hashlib.sha256((inside.dir / "copy").read_bytes()).hexdigest() == LARGE_SHA256


@each_client
def test_a_large_git_push_arrives(lab, box, version):
    inside = inspected(box.daemon, "git.example.com", methods=["GET", "POST"])
    branch = inside.dir.name
    # Past http.postBuffer, git sends a probe and then a body of unknown length.
    (inside.dir / "large").write_bytes(random.Random(branch).randbytes(6 << 20))
    script = f"""set -e
        git config --global http.version HTTP/{version} && git config --global core.compression 0
        git clone -q --single-branch {lab.git.HTTPS} repo && cd repo
        cp ../large . && git add large && git commit -qm Add
        git push -q origin HEAD:{branch} && git rev-parse HEAD"""
    commit = inside.run(script, check=True).stdout
    assert (lab.git.dir / "repo.git/refs/heads" / branch).read_text() == commit
    inside.audit.wait(event="request", method="POST", path="/git/repo.git/git-receive-pack")


@each_pairing
def test_server_sent_events_arrive_one_by_one(app, box, version, host):
    inside = inspected(box.daemon, host, **READ_ONLY)
    command = ["curl", "-sN", "--max-time", 20, f"--http{version}", f"https://{host}/events"]
    client = inside.popen(command, stdout=subprocess.PIPE)
    assert client.stdout.read(12) == "data: open\n\n"

    def announce(text):
        return box.internet.run(["curl", f"http://{H1}/announce/{text}"], check=True)

    for number in range(3):
        announce(number)
        assert client.stdout.read(9) == f"data: {number}\n\n"
    client.kill()
    app.log.wait(closed="/events")


def statuses(heads):
    return [int(line.split()[1]) for line in heads.read_text().splitlines() if line[:5] == "HTTP/"]


@each_pairing
def test_the_origin_decides_on_100_continue(box, large, version, host):
    inside = inspected(box.daemon, host, paths=["/up", "/early"])
    # Longer than the lab waits: curl must hear from the origin.
    expect = ["-H", "Expect: 100-continue", "--expect100-timeout", 600, "--dump-header", "heads"]
    seen = curl(inside, version, f"https://{host}/up", *expect, "-d", "hello").json()
    assert seen["sha256"] == HELLO_SHA256
    assert statuses(inside.dir / "heads") == [100, 200]
    invited = [100] * ((version, host) == ("1.1", H2))
    for path, heard in ("/early", [*invited, 413]), ("/denied", [403]):
        curl(inside, version, f"https://{host}{path}", *expect, "-T", large)
        assert statuses(inside.dir / "heads") == heard


def test_a_client_gets_its_100_though_nginx_sends_none_in_http2(lab, box):
    inside = inspected(box.daemon, "example.com")
    expect = "-H", "Expect: 100-continue", "--expect100-timeout", 600, "-T", "/etc/hosts"
    assert curl(inside, "1.1", "https://example.com/files/invited", *expect).status == 201


@each_pairing
def test_an_answer_overtakes_an_upload(box, large, version, host):
    inside = inspected(box.daemon, host, paths=["/early"])
    for path, status in ("/early", 413), ("/denied", 403):
        answer = curl(inside, version, f"https://{host}{path}", "-H", "Expect:", "-T", large)
        assert answer.status == status


@each_origin
def test_trailers_pass_both_ways_for_an_http1_client(app, box, host):
    client = inspected(box.daemon, host).tls(host)
    client.sendall(
        f"POST /up HTTP/1.1\r\nHost: {host}\r\nTE: trailers\r\nTransfer-Encoding: chunked\r\n\r\n"
        "2\r\nhe\r\n3;note=1\r\nllo\r\n0\r\nx-sent: 5\r\n\r\n".encode()
    )
    assert b'"trailers":{"x-sent":"5"}' in read_until(client, b"\r\n0\r\n")
    assert read_until(client, b"\r\n\r\n") == f"x-sha256: {HELLO_SHA256}\r\n\r\n".encode()


@each_origin
def test_a_trailer_cannot_override_the_method(app, box, host):
    client = Http2Client(inspected(box.daemon, host, methods=["POST"]), host)
    number = client.request("POST", "/up", end=False)
    client.send(number, b"hello")
    client.send_trailers(number, ("x-http-method-override", "DELETE"), ("x-sent", "5"))
    assert json.loads(client.response(number).body)["trailers"] == {"x-sent": "5"}


@each_origin
@pytest.mark.parametrize("length", [[], [("content-length", "5")]], ids=["unsized", "sized"])
def test_trailers_pass_both_ways_for_an_http2_client(app, box, host, length):
    client = Http2Client(inspected(box.daemon, host), host)
    number = client.request("POST", "/up", ("te", "trailers"), *length, end=False)
    client.send(number, b"hello")
    client.send_trailers(number, ("x-sent", "5"))
    answer = client.response(number)
    assert json.loads(answer.body)["trailers"] == {"x-sent": "5"}
    assert answer.trailers == {"x-sha256": HELLO_SHA256}


@each_pairing
def test_an_origin_may_leave_between_requests(app, box, version, host):
    inside = inspected(box.daemon, host, **READ_ONLY)
    urls = [f"https://{host}/last/{number}" for number in range(10)]
    done = inside.run(["curl", "-fsS", f"--http{version}", *urls], check=True)
    assert done.stdout == "bye\n" * 10


@each_origin
def test_a_write_after_the_origin_left_is_sent_once(app, box, host):
    client = Http2Client(inspected(box.daemon, host), host)
    assert client.fetch("GET", "/last").verdict == ALLOWED
    app.log.wait(closed="/last")
    assert client.fetch("POST", "/next").verdict == ALLOWED
    assert arrivals(app.log) == [("GET", "/last"), ("POST", "/next")]


@each_pairing
def test_a_cut_response_does_not_look_whole(box, version, host):
    inside = inspected(box.daemon, host, **READ_ONLY)
    for path in "connection", "connection?sized", "stream", "stream?sized":
        answer = curl(inside, version, f"https://{host}/cut/{path}")
        assert answer.exit != 0 or answer.status == 502, path
    assert curl(inside, version, f"https://{host}/whole").json()["uri"] == "/whole"


@each_client
def test_a_cut_upload_does_not_look_whole(lab, box, version):
    origin = ScriptedOrigin(lab, box)
    inside = inspected(box.daemon, SCRIPTED)
    command = ["curl", f"--http{version}", "-H", "Expect:", "-T", "-", f"https://{SCRIPTED}/"]
    client = inside.popen(command, stdin=subprocess.PIPE)
    client.stdin.write("x" * 100_000)
    client.stdin.flush()
    connection = origin.accept()
    assert b"chunked" in read_until(connection, b"xxx")
    client.kill()
    assert b"\r\n0\r\n" not in read_rest(connection)


@each_client
def test_chunks_override_a_length_which_the_client_never_sees(lab, box, version):
    origin = ScriptedOrigin(lab, box)
    client = inspected(box.daemon, SCRIPTED)
    asking = client.spawn(curl, client, version, f"https://{SCRIPTED}/", "-i")
    connection = origin.accept()
    read_until(connection, b"\r\n\r\n")
    framing = b"Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n"
    connection.sendall(b"HTTP/1.1 200 OK\r\n" + framing)
    seen = asking.result().body.lower()
    assert seen.endswith("\n\nhi") and "content-length" not in seen


@each_client
def test_an_ambiguous_response_is_not_passed_on(lab, box, version):
    origin = ScriptedOrigin(lab, box)
    inside = inspected(box.daemon, SCRIPTED)
    for second in b"Transfer-Encoding: gzip, chunked", b"Content-Length: 6":
        asking = inside.spawn(curl, inside, version, f"https://{SCRIPTED}/")
        connection = origin.accept()
        read_until(connection, b"\r\n\r\n")
        connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n%s\r\n\r\n0\r\n\r\n" % second)
        assert asking.result().status == 502
