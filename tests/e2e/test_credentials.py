"""Credentials reach the origin that they are for, and nothing else."""

import base64
import contextlib
import json
import os
import ssl
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest
from controlling import ask
from guests import Guest
from http2_client import Http2Client
from inspecting import SCRIPTED, ScriptedOrigin
from streams import read_until

from lab.postern import descendants
from lab.topology import OTHER_USER

VALUE = "s3cret-4f9a7c1e"
ORIGIN = "198.51.100.40"
API = "https://api.example.com/"
BEARER = 'header: Authorization, prefix: "Bearer "'


@pytest.fixture
def received(box, lab):
    """The headers of each request that reaches the origin, whose certificate fits *.example.com."""
    requests = []
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(lab.web.certificate, lab.web.key)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append([(name.lower(), value) for name, value in self.headers.items()])
            self.send_response_only(204)
            self.end_headers()

    def serve_tls(client):
        with contextlib.suppress(OSError), context.wrap_socket(client, server_side=True) as tls:
            Handler(tls, None, None)

    box.internet.serve(ORIGIN, 443, serve_tls)
    box.internet.serve(ORIGIN, 80, lambda client: Handler(client, None, None))
    for name in "api.example.com", "www.example.com", "sub.api.example.com":
        lab.dns.set(name, ORIGIN)
    return requests


@pytest.fixture
def token(box):
    path = box.dir / "secrets" / "token"
    path.parent.mkdir()
    path.write_text(VALUE + "\n")
    return path


def policy_with(*credentials, host="api.example.com"):
    lines = ["version: 1", 'allow: [{host: "*.example.com", inspect: true}]', "credentials:"]
    return "\n".join([*lines, *(f"  - {{host: {host}, {each}}}" for each in credentials), ""])


def get(inside, url=API, *options, **how):
    """The body, if there is one, and then the status."""
    return inside.run(["curl", "-sS", "-w", "%{http_code}", *options, url], **how).stdout


def values(request, name="authorization"):
    return [value for each, value in request if each.replace("_", "-") == name]


def replace(path, text):
    draft = path.with_name("draft")
    draft.write_text(text)
    draft.rename(path)


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_the_credential_replaces_whatever_the_client_sent(box, guard, received, token, version):
    policy = policy_with(f"{BEARER}, file: {token}", "header: X-Api-Key, env: API_KEY")
    inside = guard(policy=policy, env={"API_KEY": "from-the-environment\n"})
    sent = ["aUTHORIZATION: a", "Authorization: b", "x_api_KEY: c", "X-Api-Key: d", "X-Api: kept"]
    assert get(inside, API, version, *(f"-H{header}" for header in sent)) == "204"
    assert get(inside, API, version, "-HConnection: Authorization") == "204"
    for request in received:
        assert values(request) == [f"Bearer {VALUE}"]
        assert values(request, "x-api-key") == ["from-the-environment"]
    assert [values(request, "x-api") for request in received] == [["kept"], []]


def test_a_username_makes_it_basic(box, received, token):
    daemon = box.daemon(policy=policy_with(f"header: Authorization, username: git, file: {token}"))
    assert get(daemon) == "204"
    assert values(received[0]) == ["Basic " + base64.b64encode(f"git:{VALUE}".encode()).decode()]


def test_it_goes_neither_over_plain_http_nor_to_another_host(box, guard, received, token):
    inside = guard(policy=policy_with(f"{BEARER}, file: {token}"))
    other = "https://www.example.com/"
    assert get(inside, other, "-HAuthorization: mine") == "204"
    assert values(received[0]) == ["mine"]
    get(inside, "http://api.example.com/")
    get(inside, "http://api.example.com:443/")
    assert get(inside, other, "-HHost: api.example.com") != "204"
    assert get(inside, API, "-HHost: www.example.com") != "204"
    assert VALUE not in json.dumps(received)
    assert get(inside) == "204"
    assert values(received[-1]) == [f"Bearer {VALUE}"]


def test_it_does_not_go_to_an_origin_with_the_wrong_certificate(box, guard, received, token):
    inside = guard(policy=policy_with(f"{BEARER}, file: {token}", host="sub.api.example.com"))
    answer = get(inside, "https://sub.api.example.com/")
    assert answer.endswith("502")
    assert VALUE not in answer
    assert not received
    assert get(inside) == "204"


def test_a_file_gives_the_same_value_however_it_was_saved(box, received, token):
    forms = ["{}", "{}\r\n", "\ufeff{}\r\n", " {} \n\n"]
    credentials = []
    for number, form in enumerate(forms):
        token.with_name(str(number)).write_bytes(form.format(VALUE).encode())
        credentials.append(f"header: X-{number}, prefix: '<', file: {token.parent}/{number}")
    assert get(box.daemon(policy=policy_with(*credentials))) == "204"
    assert [values(received[0], f"x-{n}") for n in range(len(forms))] == [[f"<{VALUE}"]] * 4


def test_an_unusable_value_stops_the_start_and_is_not_shown(box, token):
    policy = box.dir / "policy.yaml"

    def refusal(source):
        policy.write_text(policy_with(f"{BEARER}, {source}"))
        done = box.postern("daemon", "--all", "--policy", policy, env={"TWO": f"{VALUE}\nb"})
        assert done.returncode == 2
        assert VALUE not in done.stdout + done.stderr
        assert f"{policy}:4: the credential for api.example.com: " in done.stderr
        return done.stderr

    for contents, cause in [
        (b" \r\n", "is empty"),
        (f"{VALUE}\r\nX-Other: 1\r\n".encode(), "has more than one line"),
        (f"{VALUE}\0".encode(), "holds a control character"),
        (VALUE.encode("utf-16"), "is UTF-16"),
        (VALUE.encode().ljust(16385, b"x"), "is longer than 16 KiB"),
    ]:
        token.write_bytes(contents)
        assert f"the file {token} {cause}" in refusal(f"file: {token}")
    token.unlink()
    assert "cannot be read: No such file" in refusal(f"file: {token}")
    os.mkfifo(token)
    assert "is not a regular file" in refusal(f"file: {token}")
    assert "the variable UNSET is not set" in refusal("env: UNSET")
    assert "the variable TWO has more than one line" in refusal("env: TWO")


def test_a_rotated_file_is_used_and_a_lost_one_fails_closed(box, guard, received, token):
    inside = guard(policy=policy_with(f"{BEARER}, file: {token}"))
    replace(token, "second\n")
    inside.audit.wait(event="policy", action="credential-changed")
    assert get(inside) == "204"

    token.unlink()
    assert str(token) in inside.audit.wait(event="policy", action="credential-lost")["detail"]
    assert f"warning: the file {token} cannot be read" in inside.stderr()
    assert get(inside, API, "-HAuthorization: mine").endswith("502")
    inside.audit.wait(event="request", reason="credential-unavailable")
    assert get(inside, "https://www.example.com/") == "204"

    replace(token, "third\n")
    inside.audit.wait_many(2, action="credential-changed")
    assert get(inside) == "204"
    assert [values(request) for request in received] == [["Bearer second"], [], ["Bearer third"]]


def test_a_swap_of_links_is_followed_and_a_new_worker_is_told(box, received, token):
    """The layout is that of a Secret's volume."""
    volume = token.parent
    for version in "one", "two":
        (volume / version).mkdir()
        (volume / version / "token").write_text(version)
    (volume / "..data").symlink_to("one")
    token.unlink()
    token.symlink_to("..data/token")
    daemon = box.daemon(policy=policy_with(f"{BEARER}, file: {token}"))
    get(daemon)
    (volume / "..data_tmp").symlink_to("two")
    (volume / "..data_tmp").rename(volume / "..data")
    daemon.audit.wait(action="credential-changed")
    get(daemon)
    daemon.kill_worker()
    get(daemon)
    assert [values(request)[0] for request in received] == ["Bearer one", *["Bearer two"] * 2]


def test_a_sandbox_gets_only_its_own_policys_credentials(box, received, token):
    (box.dir / f"{OTHER_USER}.yaml").write_text(policy_with(f"{BEARER}, file: {token}"))
    policy = "version: 1\nallow: [{host: api.example.com, inspect: true}]\n"
    daemon = box.daemon("--all", "--match-user", OTHER_USER, "--policy-dir", box.dir, policy=policy)
    assert get(daemon) == get(daemon, user=OTHER_USER) == "204"
    assert [values(request) for request in received] == [[], [f"Bearer {VALUE}"]]


def test_a_later_guest_is_closed_until_its_credential_is_usable(box, received, token):
    (box.dir / "tap1.yaml").write_text(policy_with(f"{BEARER}, file: {token}"))
    token.unlink()
    daemon = box.daemon("--interface", "tap*", "--policy-dir", box.dir)
    guest = Guest(box, 1)
    assert f"{token} cannot be read" in daemon.audit.wait(action="problem")["detail"]
    replace(token, VALUE)
    daemon.audit.wait(event="policy", action="add")
    assert get(guest, API, "--cacert", daemon.ca) == "204"
    assert [values(request) for request in received] == [[f"Bearer {VALUE}"]]


def test_the_value_is_in_no_log_or_status_and_no_process_can_be_dumped(box, received, token):
    run = box.sandbox(policy=policy_with(f"{BEARER}, file: {token}"))
    assert get(run) == "204"
    replace(token, f"{VALUE}\n{VALUE}")
    run.audit.wait(action="credential-lost")
    said = [get(run), run.audit.path.read_text(), run.stderr()]
    said += [box.postern("status", "--state-dir", run.state_dir, "--json", check=True).stdout]
    assert VALUE not in "".join(said)

    # The kernel gives root the files of a process that it will not dump.
    owners = {
        (Path(f"/proc/{pid}/comm").read_text().strip(), Path(f"/proc/{pid}/mem").stat().st_uid == 0)
        for pid in (run.process.pid, *descendants(run.process.pid))
    }
    ours = {
        (name, True) for name in ("postern", "postern-init", "postern-worker", "postern-finder")
    }
    assert owners == ours | {("cat", False)}


@pytest.mark.parametrize("user", ["agent", "root"])
def test_the_command_cannot_look_into_init(box, user):
    script = "head -c1 /proc/self/environ >/dev/null && for f in environ mem maps; do"
    script += ' (exec </proc/1/$f) 2>/dev/null && echo "opened $f" || echo refused; done'
    policy = policy_with(f"{BEARER}, env: TOKEN")
    done = box.postern_run(command=script, policy=policy, env={"TOKEN": VALUE}, user=user)
    assert done.stdout == "refused\n" * 3, done.stderr


def test_no_punctuation_lets_a_header_pass_for_the_credential(box, received, token):
    inside = box.daemon(policy=policy_with(f"header: X-Api-Key, file: {token}"))
    assert get(inside, API, "-H", "X.Api.Key: mine", "-H", "X-Api-Keys: kept") == "204"
    assert [value for name, value in received[0] if name[0] == "x"] == ["kept", VALUE]


@pytest.mark.parametrize("disguise", ["-XTRACK", "-HX-HTTP-Method-Override: trace"])
def test_no_other_spelling_of_trace_gets_a_credential_to_reflect(box, received, token, disguise):
    inside = box.daemon(policy=policy_with(f"{BEARER}, file: {token}"))
    assert get(inside, API, "--http2", disguise).endswith("403")
    assert get(inside, API, "-HX-HTTP-Method-Override: PATCH") == "204"
    assert len(received) == 1


def test_a_trailer_cannot_bring_another_credential(lab, box, token):
    scripted = ScriptedOrigin(lab, box)
    inside = box.daemon(policy=policy_with(f"header: X-Key, file: {token}", host=SCRIPTED))
    client = Http2Client(inside, SCRIPTED)
    number = client.request("POST", "/", end=False)
    client.send(number, b"hello")
    client.send_trailers(number, ("x-key", "theirs"), ("cookie", "theirs"), ("x-sent", "5"))
    arrived = read_until(scripted.accept(), b": 5\r\n\r\n")
    assert VALUE.encode() in arrived and b"theirs" not in arrived


def test_a_request_that_is_sent_again_has_no_credential_that_a_reload_removed(lab, box, token):
    scripted = ScriptedOrigin(lab, box)
    inside = box.daemon(policy=policy_with(f"{BEARER}, file: {token}", host=SCRIPTED))
    client = Http2Client(inside, SCRIPTED)
    first = client.request("GET", "/first")
    origin = scripted.accept()
    read_until(origin, b"\r\n\r\n")
    origin.sendall(b"HTTP/1.1 204 No Content\r\n\r\n")
    client.response(first)
    client.request("GET", "/second")
    assert VALUE.encode() in read_until(origin, b"\r\n\r\n")
    inside.policy.write_text(policy_with(f"{BEARER}, file: {token}"))
    ask(box, inside, "reload")
    origin.close()
    again = read_until(scripted.accept(), b"\r\n\r\n")
    assert again.startswith(b"GET /second ")
    assert VALUE.encode() not in again


OWN_HEADERS = [
    "Authorization", "Proxy-Authorization", "Cookie", "api-key", "x-goog-api-key", "X_Auth.Token",
    "PRIVATE-TOKEN", "Ocp-Apim-Subscription-Key", "X-Amz-Security-Token", "DD-APPLICATION-KEY",
    "CF-Access-Client-Secret", "X-JFrog-Art-Api", "apikey",
]  # fmt: skip
PLAIN_HEADERS = [
    "Idempotency-Key", "Mcp-Session-Id", "anthropic-version", "X-CSRF-Token", "X-Author",
    "x-amz-server-side-encryption-customer-key", "npm-auth-type",
]  # fmt: skip


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_the_clients_own_authentication_is_removed(box, received, token, version):
    inside = box.daemon(policy=policy_with(f"header: X-Api-Key, file: {token}"))
    sent = [f"-H{name}: mine" for name in OWN_HEADERS + PLAIN_HEADERS]
    for url in API, "http://api.example.com/", "https://www.example.com/":
        assert get(inside, url, *sent, version) == "204"
    arrived = [[name for name, value in request if value == "mine"] for request in received]
    assert arrived[0] == arrived[1] == [name.lower() for name in PLAIN_HEADERS]
    assert len(arrived[2]) == len(sent)
    detail = inside.audit.wait(event="request", credential=True)["detail"].lower()
    assert detail.startswith("removed the client's authorization, proxy-authorization, ")


def test_keep_lets_the_listed_headers_and_parameters_through(box, received, token):
    inside = box.daemon(policy=policy_with(f"{BEARER}, keep: [COOKIE, key], file: {token}"))
    assert get(inside, API + "?key=a", "-HCookie: a=b", "-HX-Api-Key: mine") == "204"
    assert get(inside, API + "?key=a&token=b").endswith("403")
    [request] = received
    assert (values(request, "cookie"), values(request, "x-api-key")) == (["a=b"], [])
    for query, denied in ("?key=a", False), ("?token=b", True):
        checked = box.postern("check", "--policy", inside.policy, API + query)
        assert ("key-in-query" in checked.stdout, checked.returncode != 0) == (denied, denied)

    inside.policy.write_text(policy_with(f"{BEARER}, keep: [key, token], file: {token}"))
    assert " keep key,token " in ask(box, inside, "reload")["added"][0]
    assert get(inside, API + "?key=a&token=b") == "204"


def test_a_key_in_the_url_is_refused_and_a_page_token_is_not(box, guard, received, token):
    inside = guard(policy=policy_with(f"{BEARER}, file: {token}"))
    for query in [
        "?key=mine", "?a=1&API_KEY=mine", "?a=1;access_token=mine", "?%24k%65y=mine",
        "?k%2565y[]=mine", "?private_token=mine", "?X-Amz-Signature=mine", "?sig=mine",
        "?$httpHeaders=Authorization:mine", "?subscription-key=mine", "a;jsessionid=1",
    ]:  # fmt: skip
        assert get(inside, API + query, "-g").endswith("403"), query
    answer = get(inside, "http://api.example.com/?key=mine")
    assert "without the parameter `key`" in answer and "`keep`" in answer
    userinfo = ["--http1.1", "--request-target", "https://me:mine@api.example.com/"]
    assert get(inside, API, *userinfo).endswith("400")
    assert get(inside, API, "--http2", "-HHost: me:mine@api.example.com").endswith("400")
    assert not received
    inside.audit.wait(event="request", reason="key-in-query")
    assert "mine" not in inside.audit.path.read_text()

    query = "?pageToken=a&continuation-token=b&projectKey=c&max_tokens=5&q=key=1&author=d"
    assert get(inside, "https://me:mine@api.example.com/" + query) == "204"
    assert values(received[0]) == [f"Bearer {VALUE}"]
    assert get(inside, "https://www.example.com/?key=mine") == "204"


def test_a_key_among_websocket_subprotocols_is_removed(box, received, token):
    inside = box.daemon(policy=policy_with(f"{BEARER}, file: {token}"))
    for offered in [
        "realtime, openai-insecure-api-key.mine, v1.chat",
        "base64url.bearer.authorization.k8s.io.mine,realtime,v1.chat",
        "realtime, token, mine, v1.chat",
    ]:
        assert get(inside, API, f"-HSec-WebSocket-Protocol: {offered}") == "204"
        assert values(received[-1], "sec-websocket-protocol") == ["realtime, v1.chat"]


def test_keep_is_checked_and_changes_the_policys_hash(box, token):
    def check(keep):
        (box.dir / "p.yaml").write_text(policy_with(f"{BEARER}, file: {token}{keep}"))
        return box.postern("surface", "--json", "--policy", box.dir / "p.yaml")

    assert "cannot list the header that" in check(", keep: authorization").stderr
    assert "with no value or wildcard" in check(", keep: ['Cookie: a=b']").stderr
    forms = ["", ", keep: []", ", keep: [a, Cookie]", ", keep: [cookie, a, A]"]
    plain, empty, one, same = (json.loads(check(form).stdout)["policy"] for form in forms)
    assert plain == empty != one == same
