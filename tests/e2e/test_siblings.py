"""A restriction on one host cannot be dodged through another name, port or rule for its server."""

import contextlib
import json
import re
import socket
import ssl

import h2.config
import h2.connection
import h2.events
import pytest
from controlling import ask, operate, policy
from inspecting import ALLOWED, SCRIPTED, SCRIPTED_ADDRESS, ScriptedOrigin, curl, each_client
from test_inspection_protocols import CHROMIUM, echo_over_websocket

from lab import EVIL4, MIRROR4, WEB4, WEB6

API, WWW = "api.example.com", "www.example.com"
OTHER, STRANGER = "www.example.org", "evil.example.net"  # At the address of API; not.
READ_API = {"host": API, "ports": [443], "methods": ["GET"]}
MISDIRECTED = (421, "host-mismatch")


@pytest.fixture(autouse=True)
def names(lab, new_box):
    lab.dns.set(API, WEB4, WEB6)
    lab.dns.set(OTHER, WEB4)


def forge(inside, url, *options, host=API, version="1.1"):
    return curl(inside, version, url, "-H", f"Host: {host}", "-d", "data", *options)


def posts(lab):
    return [record["host"] for record in lab.web.log.records(method="POST")]


def is_untouched(lab, inside, host, port=443):
    """Whether the client gets the origin's own certificate."""
    with inside.tls(host, port) as client:
        shown = client.getpeercert(binary_form=True)
    return shown == ssl.PEM_cert_to_DER_cert(lab.web.certificate.read_text())


def check(box, inside, *arguments):
    return json.loads(box.postern("check", "--json", "--policy", inside.policy, *arguments).stdout)


def assert_cut(client):
    with contextlib.suppress(ConnectionError, ssl.SSLError):
        client.sendall(f"POST / HTTP/1.1\r\nHost: {API}\r\nContent-Length: 0\r\n\r\n".encode())
        assert client.recv(4096) == b""


PAGE = f"""<body><script>
const send = (url, method) => fetch(url, {{method, mode: "no-cors", credentials: "include"}});
send("https://{API}/first", "POST").then(() => send("https://{API}/read", "GET"))
    .then(() => send("https://{API}/second", "POST")).then(() => send("/own", "POST"))
    .then(() => document.body.textContent = "done");
</script>"""


def test_chromium_cannot_post_over_its_connection_to_the_sibling(lab, box):
    def serve(connection):
        with context.wrap_socket(connection, server_side=True) as secured:
            serve_http2(secured, arrived)

    arrived, context = [], ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(lab.web.certificate, lab.web.key)
    context.set_alpn_protocols(["h2"])
    for host in API, WWW:
        lab.dns.set(host, "198.51.100.1")
    box.internet.serve("198.51.100.1", 443, serve)
    inside = box.daemon(policy=policy(WWW, READ_API))
    trust = f"""set -e; store=$HOME/.pki/nssdb; mkdir -p $store
        certutil -d sql:$store -N --empty-password
        certutil -d sql:$store -A -t C,, -n postern -i {inside.ca}
        certutil -d sql:$store -A -t C,, -n lab -i {lab.web.ca}"""
    inside.run(trust, check=True)
    page = inside.run([*CHROMIUM, f"https://{WWW}/page"], check=True, timeout=120).stdout
    assert re.search("<body>(.*)</body>", page, re.DOTALL)[1].strip() == "done"
    assert [each for each in arrived if each[2] != "/favicon.ico"] == [
        ("GET", WWW, "/page"),
        ("GET", API, "/read"),
        ("POST", WWW, "/own"),
    ]
    for path in "/first", "/second":
        inside.audit.wait(host=API, method="POST", path=path, reason="method-not-allowed")


def serve_http2(client, arrived):
    server = h2.connection.H2Connection(
        h2.config.H2Configuration(client_side=False, header_encoding="ascii")
    )
    server.initiate_connection()
    while data := client.recv(65536):
        for event in server.receive_data(data):
            if isinstance(event, h2.events.RequestReceived):
                head = dict(event.headers)
                arrived.append((head[":method"], head[":authority"], head[":path"]))
                kind = "text/html" if head[":path"] == "/page" else "image/png"
                server.send_headers(event.stream_id, [(":status", "200"), ("content-type", kind)])
                server.send_data(event.stream_id, PAGE.encode(), end_stream=True)
        client.sendall(server.data_to_send())


@each_client
def test_a_forged_host_is_refused_and_the_siblings_own_requests_pass(lab, box, guard, version):
    inside = guard(policy=policy(WWW, STRANGER, READ_API))
    assert forge(inside, f"https://{WWW}/", version=version).verdict == MISDIRECTED
    inside.audit.wait(event="request", host=WWW, method="POST", reason="host-mismatch")
    assert forge(inside, f"https://{WWW}/", version=version, host=WWW).verdict == ALLOWED
    assert curl(inside, version, f"https://{API}/").verdict == ALLOWED
    lab.web.log.wait(host=API, method="GET")
    assert posts(lab) == [WWW]
    assert is_untouched(lab, inside, STRANGER)
    assert check(box, inside, WWW)["sibling_of"] == f"{inside.policy}:1"
    assert not check(box, inside, STRANGER)["inspected"]


WILD = {"host": "*.wild.example.com", "methods": ["GET"]}
# The rules, the URL that is used, and the restricted name, which the workload never looks up.
ROUTES = {
    "domain, elsewhere": (["mirror.example.com", READ_API], "https://mirror.example.com", API),
    "address": ([OTHER, READ_API], f"https://{OTHER}", API),
    "allowed wildcard": (["*.example.com", READ_API], f"https://{WWW}", API),
    "any name": (["*", READ_API], f"https://{OTHER}", API),
    "restricted wildcard": ([WWW, WILD], f"https://{WWW}", "a.wild.example.com"),
    "wildcard record": ([OTHER, WILD], f"https://{OTHER}", "a.wild.example.com"),
    "all restricted": ([STRANGER, {**WILD, "host": "*"}], f"https://{STRANGER}", API),
    "other port": ([f"{OTHER}:8443", READ_API], f"https://{OTHER}:8443", API),
    "tcp rule": ([f"tcp://{OTHER}:8443", READ_API], f"https://{OTHER}:8443", API),
    "ask": ([OTHER, {"host": API, "ask": True}], f"https://{OTHER}", API),
    "limit": ([OTHER, {"host": API, "limits": {"requests": "1/h"}}], f"https://{OTHER}", API),
    "plain": ([WWW, {"host": API, "protocol": "http", "paths": ["/a"]}], f"https://{WWW}", API),
}


@pytest.mark.parametrize(("rules", "url", "host"), ROUTES.values(), ids=ROUTES)
def test_each_kind_of_sibling_is_held_to_its_own_name(lab, box, rules, url, host):
    inside = box.daemon(policy=policy(*rules))
    assert forge(inside, url, host=host).verdict == MISDIRECTED
    assert curl(inside, "2", url, "-d", "data").verdict == ALLOWED
    assert lab.web.log.wait(method="POST")["host"] in url and len(posts(lab)) == 1


@pytest.mark.parametrize("port", [443, 8443])
def test_an_address_rule_does_not_lead_round_it(lab, box, port):
    addresses = WEB4, f"[{WEB6}]", EVIL4
    rules = [f"{address}:{each}" for address in addresses for each in (port, 8080, 22)]
    inside = box.daemon(policy=policy(*rules, READ_API))
    named = f"https://{OTHER}:{port}/", "--resolve", f"{OTHER}:{port}:{WEB4}"
    assert forge(inside, *named).verdict == MISDIRECTED
    for address in WEB4, f"[{WEB6}]":
        assert forge(inside, f"https://{address}:{port}/").verdict == MISDIRECTED
        inside.audit.wait(reason="host-mismatch", destination=f"{address}:{port}")
        assert curl(inside, "2", f"https://{address}:{port}/").verdict == ALLOWED
    assert forge(inside, f"http://{WEB4}:8080/").verdict == (403, "not-allowed")
    assert check(box, inside, f"http://{API}:8080/", "--address", WEB4)["verdict"] == "deny"
    assert forge(inside, f"http://{WEB4}:8080/", "-X", "P_ST").verdict == (403, "not-allowed")
    odd = inside.connect(WEB4, 8080)
    odd.sendall(f"P(ST / HTTP/1.1\r\nHost: {API}\r\n\r\n".encode())
    inside.audit.wait(verdict="deny", reason="no-name", destination=f"{WEB4}:8080")

    assert forge(inside, *named, host=OTHER).verdict == ALLOWED
    assert forge(inside, f"http://{WEB4}:8080/", host=OTHER).verdict == ALLOWED
    assert inside.connect(WEB4, 22).recv(8) == b"SSH-2.0-"
    assert curl(inside, "2", f"https://{EVIL4}:{port}/").verdict == ALLOWED
    lab.web.log.wait(address=EVIL4)
    assert not lab.web.log.records(host=API) and posts(lab) == [OTHER, OTHER]


def test_an_origin_that_is_asked_by_address_must_prove_that_address(lab, box):
    origin = ScriptedOrigin(lab, box)
    inside = box.daemon(policy=policy(SCRIPTED_ADDRESS, {**READ_API, "host": SCRIPTED}))
    asked = inside.spawn(lambda: curl(inside, "1.1", f"https://{SCRIPTED_ADDRESS}/"))
    with pytest.raises((ssl.SSLError, ConnectionError)):
        origin.accept()
    assert asked.result().verdict == (502, "upstream-certificate")


def test_plain_http_is_judged_by_the_host_that_it_names(lab, box):
    inside = box.daemon(policy=policy(WWW, f"{WWW}:8080", {"host": API, "methods": ["GET"]}))
    assert forge(inside, f"http://{WWW}/").verdict == (403, "method-not-allowed")
    assert forge(inside, f"http://{WWW}:8080/").verdict == (403, "not-allowed")
    assert forge(inside, f"http://{WWW}/", host=WWW).verdict == ALLOWED
    assert lab.web.log.wait(method="POST") and posts(lab) == [WWW]


def test_a_dial_that_ends_at_a_shared_address_is_inspected(lab, box):
    inside = box.daemon(policy=policy(OTHER, READ_API, on_mismatch="reroute"))
    elsewhere = f"https://{OTHER}/", "--resolve", f"{OTHER}:443:{EVIL4}"
    assert forge(inside, *elsewhere).verdict == MISDIRECTED
    assert forge(inside, *elsewhere, host=OTHER).verdict == ALLOWED
    assert lab.web.log.wait(method="POST") and posts(lab) == [OTHER]


def test_a_name_that_cannot_be_resolved_shares_every_address(lab, box):
    lab.dns.restart("--server=/lost.example.com/#")
    inside = box.daemon(policy=policy(STRANGER, {**READ_API, "host": "lost.example.com"}))
    assert not is_untouched(lab, inside, STRANGER)


def test_a_sibling_by_domain_costs_no_lookup(lab, box):
    inside = box.daemon(policy=policy(WWW, READ_API))
    assert not is_untouched(lab, inside, WWW)
    assert {name for _, name in lab.dns.queries()} == {WWW}


def test_observe_mode_still_holds_what_asks(lab, box):
    inside = box.daemon("--observe", policy=policy({"host": API, "ask": True}))
    for host in WWW, OTHER:
        assert forge(inside, f"https://{host}/").verdict == MISDIRECTED
    assert forge(inside, f"https://{WEB4}/").verdict == MISDIRECTED
    assert is_untouched(lab, inside, STRANGER)
    assert not posts(lab)


def test_a_granted_sibling_is_inspected(lab, box, guard):
    inside = guard(policy=policy({"host": API, "protocol": "http", "methods": ["GET"]}))
    operate(box, inside, "allow", OTHER, "--for", "1m", check=True)
    assert forge(inside, f"https://{OTHER}/").verdict == MISDIRECTED
    assert forge(inside, f"https://{OTHER}/", host=OTHER).verdict == ALLOWED
    assert lab.web.log.wait(method="POST") and posts(lab) == [OTHER]


def test_a_reload_cuts_what_has_become_a_sibling(lab, box):
    rules = WWW, OTHER, STRANGER, f"{WEB4}:8443", f"tcp://{WWW}:22"
    inside = box.daemon(policy=policy(*rules))
    siblings = [inside.tls(WWW), inside.tls(OTHER), inside.tls(OTHER, 8443)]
    kept, ssh = inside.tls(STRANGER), inside.connect(WWW, 22)
    assert ssh.recv(4096).startswith(b"SSH-2.0-")
    inside.policy.write_text(policy(*rules, READ_API))
    operate(box, inside, "reload", check=True)
    inside.audit.wait_many(3, event="close", reason="not-allowed")
    for client in siblings:
        assert_cut(client)
    kept.sendall(f"GET / HTTP/1.1\r\nHost: {STRANGER}\r\n\r\n".encode())
    assert kept.recv(4096).startswith(b"HTTP/1.1 200")
    ssh.sendall(b"SSH-2.0-test\r\n")
    assert ssh.recv(4096)
    assert not posts(lab)


def test_a_lookup_that_reveals_a_shared_address_cuts_the_sibling(lab, box):
    lab.dns.set(OTHER, MIRROR4)
    inside = box.daemon(policy=policy(OTHER, {"host": "*.example.com", "methods": ["GET"]}))
    client = inside.tls(OTHER)
    inside.call(socket.getaddrinfo, "mirror.example.com", None)
    assert_cut(client)
    assert forge(inside, f"https://{OTHER}/", host="mirror.example.com").verdict == MISDIRECTED
    assert not posts(lab)


def test_a_siblings_upgrade_and_ssh_go_on_working(lab, box):
    inside = box.daemon(policy=policy(SCRIPTED, "tcp://git.example.com:22", READ_API))
    assert echo_over_websocket(lab, box, inside, ["hello"], []) == ["hello"]
    assert inside.audit.wait(event="request", host=SCRIPTED, verdict="allow")["inspected"]
    inside.run(["git", "ls-remote", lab.git.SSH], check=True)


def test_inspect_false_opts_out_and_a_reload_says_so(lab, box):
    inside = box.daemon(policy=policy(WWW, OTHER, READ_API))
    outs = {"host": WWW, "inspect": False}, {"cidr": WEB4, "ports": [8443], "inspect": False}
    inside.policy.write_text(policy(*outs, OTHER, READ_API))
    assert "inspect: false" in ask(box, inside, "reload")["added"][0]
    assert is_untouched(lab, inside, WWW) and not is_untouched(lab, inside, OTHER)
    assert curl(inside, "2", f"https://{WEB4}:8443/").verdict == ALLOWED
    assert not check(box, inside, WWW)["inspected"]
    assert check(box, inside, "--method", "POST", f"https://{API}/")["bypass"]


def test_a_denied_name_is_kept_like_a_restricted_one_where_there_is_a_ca(lab, box):
    inside = box.daemon(policy=policy("*.example.com", deny=[API]))
    assert is_untouched(lab, inside, WWW)
    assert "inspect: true" in check(box, inside, API)["bypass"][0]["detail"]
    inside.policy.write_text(
        policy("*.example.com", {"host": STRANGER, "inspect": True}, deny=[API])
    )
    operate(box, inside, "reload", check=True)
    assert forge(inside, f"https://{WWW}/").verdict == MISDIRECTED
    assert "bypass" not in check(box, inside, API)
    assert not posts(lab) and ("A", API) not in lab.dns.queries()


def test_work_passes_again_under_a_learned_policy_that_makes_siblings(box):
    work = f"curl -fsS http://{API}/a https://{WWW}/ && curl -fsS -d x https://{OTHER}/"
    first = box.postern_run("--observe", command=work)
    learned = box.postern("learn", first.audit.path, check=True).stdout
    again = box.postern_run(policy=learned, command=work)
    assert (again.returncode, again.stdout) == (0, first.stdout)
    assert again.audit.records(event="request", host=OTHER, inspected=True)


def test_posterns_own_lookups_are_not_learned(box):
    done = box.postern_run(policy=policy(STRANGER, WILD), command=f"curl -fsS https://{STRANGER}/")
    assert done.audit.records(event="dns", host="postern-probe.wild.example.com")
    learned = json.loads(box.postern("learn", "--json", done.audit.path, check=True).stdout)
    assert learned["policy"]["allow"] == [f"https://{STRANGER}"]
