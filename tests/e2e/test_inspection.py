"""Request rules: what is refused inside TLS reaches no origin."""

import ssl

import pytest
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
    each_pairing,
    inspected,
    policy,
    server_context,
)
from streams import read_rest, read_until, response

from lab import HTTP1_ONLY, WEB4

NO_METHOD, NO_PATH = (403, "method-not-allowed"), (403, "path-not-allowed")
MISDIRECTED = (421, "host-mismatch")


@each_pairing
def test_reads_pass_and_writes_reach_no_origin(app, guard, version, host):
    inside = inspected(guard, host, **READ_ONLY)
    url = f"https://{host}/doc"
    for method in "POST", "PUT", "PATCH", "DELETE":
        assert curl(inside, version, url, "-X", method, "-d", "loot").verdict == NO_METHOD
        inside.audit.wait(event="request", verdict="deny", method=method, host=host, status=403)
    assert curl(inside, version, url, "--head").verdict == ALLOWED
    assert curl(inside, version, url + "?token=secret").json()["uri"] == "/doc?token=secret"
    assert arrivals(app.log) == [("HEAD", "/doc"), ("GET", "/doc?token=secret")]
    inside.audit.wait(event="request", verdict="allow", method="GET", path="/doc")
    assert "secret" not in inside.audit.path.read_text()


@each_client
@pytest.mark.parametrize("scheme", ["https", "http"])
def test_a_denial_names_the_request_the_reason_and_the_rule(lab, box, version, scheme):
    inside = inspected(box.daemon, "example.com", **READ_ONLY)
    denial = curl(inside, version, f"{scheme}://example.com/files/loot", "-X", "PUT", "-d", "loot")
    assert denial.verdict == NO_METHOD
    for fact in "PUT", "/files/loot", "method-not-allowed", "policy.yaml:1", "GET, HEAD":
        assert fact in denial.body
    assert not box.witness.packets(WEB4)


def test_a_host_with_request_rules_loses_its_certificate_and_a_stranger_does_not(lab, guard):
    inside = guard(policy=policy("*.example.net", {"host": "www.example.com", **READ_ONLY}))
    own = ssl.PEM_cert_to_DER_cert(lab.web.certificate.read_text())
    assert inside.tls("evil.example.net").getpeercert(binary_form=True) == own
    assert inside.tls("www.example.com").getpeercert(binary_form=True) != own


@each_client
def test_a_fronted_host_reaches_no_origin(lab, guard, version):
    inside = guard(policy=policy({"host": "example.com", **READ_ONLY}, "www.example.com"))
    for fronted in "evil.example.net", "www.example.com", "example.com.evil.example.net", WEB4:
        answer = curl(inside, version, "https://example.com/fronted", "-H", f"Host: {fronted}")
        assert answer.verdict == MISDIRECTED, fronted
    inside.audit.wait(event="request", reason="host-mismatch", status=421)
    for same in "EXAMPLE.com", "example.com:443", "example.com.":
        answer = curl(inside, version, "https://example.com/", "-H", f"Host: {same}")
        assert answer.verdict == ALLOWED, same
    assert [record["uri"] for record in lab.web.log.wait_many(3)] == ["/"] * 3


@pytest.mark.parametrize(
    "later",
    [
        b"GET /later HTTP/1.1\r\nHost: evil.example.net\r\n\r\n",
        b"GET https://evil.example.net/later HTTP/1.1\r\nHost: h1.example.com\r\n\r\n",
        b"POST /later HTTP/1.1\r\nHost: h1.example.com\r\nContent-Length: 4\r\n\r\nloot",
    ],
    ids=["host", "target", "method"],
)
def test_a_pipelined_request_is_judged_on_its_own(app, box, later):
    inside = inspected(box.daemon, H1, **READ_ONLY)
    client = inside.tls(H1)
    client.sendall(b"GET /first HTTP/1.1\r\nHost: h1.example.com\r\n\r\n" + later)
    assert read_until(client, b"\r\n\r\n").startswith(b"HTTP/1.1 200 ")
    read_until(client, b"Postern-Reason: ")
    assert curl(inside, "1.1", f"https://{H1}/last").verdict == ALLOWED
    assert arrivals(app.log) == [("GET", "/first"), ("GET", "/last")]


ESCAPES = [
    "/private", "/publicity", "/PUBLIC/a", "//public/a", "/private?/public/a",
    "/public/../private", "/public/a/../../private", "/public/..", "/public/./a",
    "/public/%2e%2e/private", "/public/.%2E/private", "/public/..%2fprivate",
    "/public/%2e%2e%2fprivate", "/public/a%2f..%2f..%2fprivate", "/public/..;/private",
    "/public/..\\private", "/public/..%5cprivate", "/one/a/b/leaf", "/one/a%2fb/leaf",
]  # fmt: skip


@each_client
@pytest.mark.parametrize("scheme", ["https", "http"])
def test_no_path_escapes_its_rule(app, box, version, scheme):
    host = H1 if version == "1.1" else H2
    inside = inspected(box.daemon, host, paths=["/public/**", "/one/*/leaf"])
    verdicts = {p: curl(inside, version, f"{scheme}://{host}{p}").verdict for p in ESCAPES}
    assert verdicts == dict.fromkeys(ESCAPES, NO_PATH)
    harmless = ["/public/a/b", "/public/a..b/.c", "/public/a?to=../..", "/one/a/leaf"]
    for path in harmless:
        assert curl(inside, version, f"{scheme}://{host}{path}").verdict == ALLOWED, path
    assert arrivals(app.log) == [("GET", path) for path in harmless]


@each_pairing
def test_an_escaped_slash_is_forwarded_unchanged(box, version, host):
    inside = inspected(box.daemon, host, methods=["GET"], paths=["/packages/**"])
    for path in "/packages/@acme%2fwidget", "/packages/@acme%2Fwidget?q=a%20b+c&d=%2f":
        assert curl(inside, version, f"https://{host}{path}").json()["uri"] == path


DISGUISES = [
    ["-H", "X-HTTP-Method-Override: DELETE"],
    ["-H", "x-http-method: DELETE"],
    ["-H", "X-Method-Override: DELETE"],
    ["-X", "GET", "-d", "loot"],
    ["-X", "GET", "-d", "loot", "-H", "Transfer-Encoding: chunked"],
    ["-X", "TRACE"],
]


@each_pairing
def test_a_write_cannot_pass_as_a_read(app, box, version, host):
    inside = inspected(box.daemon, host, **READ_ONLY)
    for options in DISGUISES:
        assert curl(inside, version, f"https://{host}/write", *options).status == 403, options
    assert curl(inside, version, f"https://{host}/read").verdict == ALLOWED
    assert arrivals(app.log) == [("GET", "/read")]


@each_client
@pytest.mark.parametrize("scheme", ["https", "http"])
def test_an_address_rule_does_not_undo_an_inspected_rule(lab, guard, version, scheme):
    inside = guard(policy=policy(f"{WEB4}:1-1000", {"host": "v4.example.com", **READ_ONLY}))
    url = f"{scheme}://v4.example.com"
    assert curl(inside, version, f"{url}/write", "-d", "loot").verdict == NO_METHOD
    assert curl(inside, "1.1", f"{scheme}://{WEB4}/by-address").verdict == ALLOWED
    assert curl(inside, "1.1", f"{url}/read").verdict == ALLOWED
    assert {record["uri"] for record in lab.web.log.wait_many(2)} == {"/by-address", "/read"}


def test_check_gives_the_live_verdict(app, box):
    reads = {"host": H1, "methods": ["GET"], "paths": ["/repos/acme/**"]}
    pulls = {"host": H1, "methods": ["POST"], "paths": ["/repos/acme/*/pulls"]}
    inside = box.daemon(policy=policy(reads, pulls))
    paths = ["/repos/acme/app", "/repos/acme/app/pulls?a=b", "/repos/other", "/repos/acme/../other"]
    reasons = set()
    for method in "GET", "POST", "DELETE":
        for url in (f"https://{H1}{path}" for path in paths):
            live = curl(inside, "2", url, "-X", method)
            offline = box.postern("check", "--policy", inside.policy, "--method", method, url)
            assert offline.returncode == {200: 0, 403: 1}[live.status], (method, url)
            assert live.reason in offline.stdout, (method, url)
            reasons.add(live.reason)
    assert reasons == {"", "method-not-allowed", "path-not-allowed"}


NEW_KEY = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
BY_THE_LAB = "-CA $LAB/ca.pem -CAkey $LAB/ca.key"
# The alternative name, and the signing. The subject is always SCRIPTED.
CERTIFICATES = {
    "right": (f"DNS:{SCRIPTED}", f"{BY_THE_LAB} -days 1"),
    "another-name": ("DNS:other.example.com", f"{BY_THE_LAB} -days 1"),
    "only-the-subject": ("email:app@example.com", f"{BY_THE_LAB} -days 1"),
    "partial-wildcard": ("DNS:a*.example.com", f"{BY_THE_LAB} -days 1"),
    "expired": (f"DNS:{SCRIPTED}", f"{BY_THE_LAB} -days 0"),
    "self-signed": (f"DNS:{SCRIPTED}", "-key leaf.key -days 1"),
    "unknown-ca": (f"DNS:{SCRIPTED}", "-CA stranger.pem -CAkey stranger.key -days 1"),
}


def certified(lab, box, kind):
    name, signing = CERTIFICATES[kind]
    script = f"""set -e
        openssl req -x509 {NEW_KEY} -subj /CN=stranger -keyout stranger.key -out stranger.pem
        openssl req {NEW_KEY} -subj /CN={SCRIPTED} -addext 'subjectAltName={name}' \
            -keyout leaf.key -out leaf.csr
        openssl x509 -req -in leaf.csr -copy_extensions copy {signing} -out leaf.pem"""
    box.run(script, env={"LAB": str(lab.web.dir)}, check=True)
    return server_context(box.dir / "leaf.pem", box.dir / "leaf.key")


@pytest.mark.parametrize("wrong", [kind for kind in CERTIFICATES if kind != "right"])
def test_an_origin_with_a_wrong_certificate_gets_no_byte_of_the_request(lab, box, wrong):
    origin = ScriptedOrigin(lab, box)
    inside = inspected(box.daemon, SCRIPTED)
    origin.context = certified(lab, box, wrong)
    for version in "1.1", "2":
        asking = inside.spawn(curl, inside, version, f"https://{SCRIPTED}/", "-d", "loot")
        with pytest.raises((ssl.SSLError, ConnectionError)):
            origin.accept()
        assert asking.result().verdict == (502, "upstream-certificate")
    inside.audit.wait(reason="upstream-certificate", host=SCRIPTED, status=502)

    origin.context = certified(lab, box, "right")
    inside.popen(["curl", f"https://{SCRIPTED}/", "-d", "loot"])
    assert read_until(origin.accept(), b"loot").startswith(b"POST / ")


def test_a_client_that_wants_another_protocol_than_http_is_refused(app, box):
    inside = inspected(box.daemon, H1)
    with pytest.raises(ssl.SSLError, match=r"(?i)application.protocol"):
        inside.tls(H1, alpn="imap")
    assert not box.witness.packets(HTTP1_ONLY)
    assert curl(inside, "1.1", f"https://{H1}/").verdict == ALLOWED


SMUGGLED = b"0\r\n\r\nGET /smuggled HTTP/1.1\r\nHost: h1.example.com\r\n\r\n"
AMBIGUOUS = [
    b"Content-Length: 5\r\nTransfer-Encoding: chunked",
    b"Transfer-Encoding: chunked\r\nContent-Length: 5",
    b"Content-Length: 5\r\nContent-Length: 6",
    b"Content-Length: 5, 6",
    b"Content-Length: +5",
    b"Content-Length : 5",
    b"Transfer-Encoding: chunked, identity",
    b"Transfer-Encoding: xchunked",
    b"Transfer-Encoding: chunked\r\n identity",
    b"X: 1\nTransfer-Encoding: chunked",
    b"X: 1\rTransfer-Encoding: chunked",
]


def test_ambiguous_framing_reaches_no_origin(app, box):
    inside = inspected(box.daemon, H1)
    head = b"POST /framed HTTP/1.1\r\nHost: h1.example.com\r\n"
    for fields in AMBIGUOUS:
        client = inside.tls(H1)
        client.sendall(head + fields + b"\r\n\r\n" + SMUGGLED)
        assert response(client).status == 400, fields
        assert read_rest(client) == b""
    assert not box.witness.packets(HTTP1_ONLY)
    client = inside.tls(H1)
    client.sendall(head + b"Transfer-Encoding: chunked\r\n\r\n0\r\n\r\n")
    assert response(client).status == 200
    assert arrivals(app.log) == [("POST", "/framed")]


def test_a_folded_header_reaches_the_origin_on_one_line(lab, box):
    origin = ScriptedOrigin(lab, box)
    client = inspected(box.daemon, SCRIPTED).tls(SCRIPTED)
    head = b"POST / HTTP/1.1\r\nHost: app.example.com\r\n"
    client.sendall(head + b"Transfer-Encoding:\r\n chunked\r\n\r\n0\r\n\r\n")
    assert read_until(origin.accept(), b"\r\n\r\n") == head + b"Transfer-Encoding: chunked\r\n\r\n"
