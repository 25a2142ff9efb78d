"""A company proxy: real Squid, as the only way out."""

import base64
import hashlib
import json
import select
import socket
import ssl
import time
from pathlib import Path

import pytest
from guests import Guest
from streams import read_rest

from lab import EVIL4, MIRROR4, MIRROR6, SPARE4, USER, WEB4, WEB6, Squid
from lab.postern import descendants
from lab.topology import ROOTS, home

PASSWORD = "s3cr@t-of/the:proxy"
LOGIN = f"alice:{PASSWORD}"
BASIC = base64.b64encode(LOGIN.encode()).decode()
WEB = ["--allow", "example.com"]
AT_PROXY = f"http://{Squid.ADDRESS}:{Squid.PORT}"
INSPECTED = "version: 1\nallow:\n  - {host: example.com, methods: [GET]}\n"


def start(box, **options):
    squid = Squid(box, **options)
    squid.only_way_out()
    return squid


def curl(where, *arguments):
    return where.run(["curl", "-sS", "-4", *arguments])


def auth_file(login=LOGIN):
    path = home(USER) / "secrets" / "proxy"
    path.parent.mkdir()
    path.write_bytes(f"\ufeff{login}\r\n".encode())  # As Notepad saves it.
    return path


@pytest.mark.parametrize("tls", [False, True], ids=["http", "https"])
def test_rules_and_records_are_as_without_a_proxy(lab, box, guard, tls):
    squid = start(box, tls=tls, login=LOGIN)
    postern = guard(*WEB, "--proxy", squid.url, "--proxy-auth-file", auth_file())

    for url in "https://example.com/", "http://example.com/plain?a=b":
        assert curl(postern, url).stdout.startswith("hello from example.com")
        denied = url.replace("example.com", "evil.example.net")
        assert "hello" not in curl(postern, "--connect-to", f"::{EVIL4}:", denied).stdout
    squid.wait(f"CONNECT {WEB4}:443 200 alice")
    squid.wait("GET http://example.com/plain? 200 alice")
    assert not [line for line in squid.requests() if "evil" in line or EVIL4 in line]
    assert [r["uri"] for r in lab.web.log.wait_many(2)] == ["/", "/plain?a=b"]
    postern.audit.wait(event="connect", upstream=f"{WEB4}:443", detail="through the proxy")
    postern.audit.wait(event="request", host="example.com", path="/plain", verdict="allow")

    for scheme in "https", "http":
        url = f"{scheme}://example.com/files/"
        curl(postern, "-o", "got", url + "download.bin")
        assert curl(postern, "-f", "-T", "got", url + scheme).returncode == 0
        sent = (lab.web.files / scheme).read_bytes()
        assert hashlib.sha256(sent).hexdigest() == lab.web.download_sha256


def test_inspection_through_an_https_proxy_outlasts_a_worker(lab, box):
    squid = start(box, tls=True, login=LOGIN)
    postern = box.daemon("--proxy", squid.url, "--proxy-auth-file", auth_file(), policy=INSPECTED)
    postern.kill_worker()
    curl(postern, "-o", "got", "https://example.com/files/download.bin")
    digest = postern.run("sha256sum got").stdout.split()[0]
    assert digest == lab.web.download_sha256
    assert "403" in curl(postern, "-fT", "got", "https://example.com/files/put").stderr
    assert not lab.web.log.records(method="PUT")


def test_the_variables_are_the_default_and_stay_outside(box):
    squid = Squid(box, login=LOGIN)
    squid.only_way_out(direct=(MIRROR4,))
    url = squid.url.replace("//", "//alice:s3cr%40t-of%2Fthe:proxy@")
    env = {"https_proxy": url, "HTTP_PROXY": url, "NO_PROXY": "10.0.0.0/8, .mirror.example.com"}
    script = "curl -sS4 https://example.com http://example.com https://mirror.example.com; env"
    more = ["--allow", "mirror.example.com", "--keep-env", "HTTP_PROXY"]
    done = box.postern_run(*WEB, *more, command=script, env=env)
    assert done.stdout.count("hello from") == 3, done.stderr
    assert "_proxy" not in done.stdout.lower()
    assert "s3cr" not in done.stdout + done.stderr + done.audit.path.read_text()
    squid.wait(f"CONNECT {WEB4}:443 200")
    assert not [line for line in squid.requests() if MIRROR4 in line]


def test_the_password_reaches_no_log_status_or_command_line(box, guard):
    squid = start(box, login=LOGIN)
    lost = SPARE4[7]
    box.lab.dns.set("lost.example.com", lost)
    # Squid's error pages quote the request, and so does its answer to this TRACE. Some versions
    # leave the password in.
    trace = ["-H", "Max-Forwards: 0", "http://example.com", "-X"]
    directly = ["-x", squid.url, "-U", LOGIN]
    assert "ERR_CONNECT_FAIL" in curl(box, *directly, "http://lost.example.com").stdout
    assert "Proxy-Authorization" in curl(box, *directly, *trace, "TRACE").stdout

    options = ["--proxy", squid.url, "--proxy-auth-file", auth_file()]
    postern = guard(*WEB, "--allow", "lost.example.com", *options)
    assert "hello" in curl(postern, "https://example.com").stdout
    shown = curl(postern, "-i", "http://lost.example.com").stdout
    assert "the proxy answered 503" in shown
    for method in "TRACE", "trace", "OPTIONS":
        shown += curl(postern, *trace, method).stdout
    assert "ERR_" not in shown
    assert "Proxy-Authorization" not in shown

    status = box.postern("status", "--json", "--state-dir", postern.state_dir)
    texts = [shown, status.stdout, postern.stderr(), postern.audit.path.read_text()]
    for pid in descendants(postern.process.pid):
        texts.append(Path(f"/proc/{pid}/cmdline").read_text())
    assert not [text for text in texts if PASSWORD in text or BASIC[:16] in text]


def test_no_process_that_the_command_can_see_has_the_password(box):
    env = {"HTTPS_PROXY": AT_PROXY.replace("//", "//alice:hunter2@"), "MARK": "visible"}
    done = box.postern_run(command="cat /proc/*/environ /proc/*/cmdline", env=env)
    assert "MARK=visible" in done.stdout
    assert "hunter2" not in done.stdout + done.stderr


def test_the_auth_file_is_hidden_from_the_command(box):
    path = auth_file()
    assert PASSWORD in box.postern_run(command=["cat", path]).stdout
    options = ["--proxy", AT_PROXY, "--proxy-auth-file", path]
    done = box.postern_run(*options, command=f"cat {path}; echo ran")
    assert done.stdout == "ran\n"


@pytest.mark.parametrize(
    ("options", "login", "cause"),
    [
        ({"login": LOGIN}, None, "407: it wants a user and password"),
        ({"login": LOGIN}, "alice:wrong", "407: it refused the user and password"),
        ({"rules": "http_access deny all"}, None, "403: it forbids this address or port"),
    ],
    ids=["no-login", "wrong-login", "forbidden"],
)
def test_a_refusal_has_its_cause_and_is_not_gone_round(lab, box, options, login, cause):
    squid = Squid(box, **options)
    more = ["--proxy-auth-file", auth_file(login)] if login else []
    script = "curl -s https://example.com; curl -si http://example.com"
    done = box.postern_run(*WEB, "--proxy", squid.url, *more, command=script)
    assert "502 Bad Gateway" in done.stdout
    assert cause in done.stdout
    assert cause in done.stderr  # The summary.
    assert cause in done.audit.wait(event="close", port=443, reason="connect-failed")["detail"]
    assert not lab.web.log.records()
    assert "hello" in box.postern_run(*WEB, command="curl -s https://example.com").stdout


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        (f"http://{Squid.ADDRESS}:1", "does not accept connections"),
        ("http://nowhere.example.com:3128", "name could not be resolved"),
        (f"https://{Squid.ADDRESS}:{Squid.PORT}", "certificate is not trusted, or not for its"),
    ],
    ids=["down", "unknown", "impostor"],
)
def test_a_proxy_that_fails_is_not_gone_round(lab, box, url, cause):
    squid = Squid(box, tls=True)
    script = "curl -s https://example.com; curl -s http://example.com"
    assert cause in box.postern_run(*WEB, "--proxy", url, command=script).stdout
    assert not lab.web.log.records()
    assert box.postern_run(*WEB, "--proxy", squid.url, command=script).stdout.count("hello") == 2


@pytest.mark.parametrize(
    ("arguments", "env", "message"),
    [
        ([], {"https_proxy": "socks5://u:hunter2@a.example.com"}, "only http:// and https://"),
        (["--proxy", "http://u:hunter2@a.example.com"], {}, "give --proxy-auth-file"),
        ([], {"HTTPS_PROXY": "http://u:hunter2@a.example.com:99999"}, "HTTPS_PROXY: expected a"),
        (["--proxy", "http://a.example.com/proxy.pac"], {}, "--proxy: expected a URL"),
        (["--proxy", AT_PROXY, "--no-proxy", "10.0.0.0/33"], {}, "'10.0.0.0/33' is not a name"),
        (["--proxy", AT_PROXY, "--proxy-auth-file", "/missing"], {}, "No such file"),
        (["--proxy", AT_PROXY, "--proxy-auth-file", "/etc/passwd"], {}, "--proxy-auth-file"),
        (["--proxy-resolves"], {}, "--proxy-resolves needs a proxy"),
    ],
)
def test_a_bad_setting_stops_the_start(box, arguments, env, message):
    run = box.postern_run(*arguments, command="echo ran", env=env)
    daemon = box.postern("daemon", "--all", *arguments, env=env)
    assert (run.returncode, run.stdout, daemon.returncode) == (125, "", 2)
    for done in run, daemon:
        assert message in done.stderr
        assert "hunter2" not in done.stderr


def test_a_proxy_that_resigns_tls_needs_its_root(lab, box, guard):
    squid = start(box, resigns=True)
    roots = box.dir / "roots.pem"
    roots.write_text(ROOTS.read_text() + squid.root.read_text())
    token = auth_file("dummy-token-1234")
    policy = INSPECTED + "  - {host: mirror.example.com, inspect: false}\n"
    policy += f"credentials:\n  - {{host: example.com, prefix: 'Bearer ', file: {token}}}\n"
    postern = guard("--proxy", squid.url, policy=policy, env={"SSL_CERT_FILE": str(roots)})
    assert "hello" in curl(postern, "https://example.com").stdout
    lab.web.log.wait(host="example.com", authorization="Bearer dummy-token-1234")
    assert "hello" in curl(postern, "--cacert", squid.root, "https://mirror.example.com").stdout


def test_a_resigning_proxy_refuses_inside_the_tunnel(lab, box):
    squid = start(box, resigns=True, login=LOGIN, rules="http_access deny all")
    roots = box.dir / "roots.pem"
    roots.write_text(ROOTS.read_text() + squid.root.read_text())
    options = ["--proxy", squid.url, "--proxy-auth-file", auth_file()]
    done = box.postern_run(
        *options,
        policy=INSPECTED,
        command="curl -si https://example.com",
        env={"SSL_CERT_FILE": str(roots)},
    )
    assert "Access Denied" in done.stdout
    assert BASIC[:16] not in done.stdout
    assert not lab.web.log.records()


def test_a_resigning_proxy_is_not_trusted_unasked(lab, box):
    squid = start(box, resigns=True)
    command = "curl -s https://example.com"
    done = box.postern_run("--proxy", squid.url, policy=INSPECTED, command=command)
    assert "upstream-certificate" in done.stdout
    assert not lab.web.log.records()


def test_with_no_outside_dns_the_proxy_resolves(lab, box, guard):
    squid = Squid(
        box, ports="443 22", rules="acl numeric dstdom_regex -n ^[0-9.]+$\nhttp_access deny numeric"
    )
    squid.only_way_out(dns=False)
    ssh = ["--allow", "tcp://git.example.com:22"]
    postern = guard(*WEB, *ssh, "--proxy", AT_PROXY, "--proxy-resolves")
    assert postern.run("dig +short example.com").stdout.startswith(("198.18.", "198.19."))
    assert curl(postern, "https://example.com", "http://example.com").stdout.count("hello") == 2
    postern.run(["git", "ls-remote", lab.git.SSH], check=True)
    assert curl(postern, "https://evil.example.net").returncode == 6
    squid.wait("CONNECT example.com:443 200")
    squid.wait("CONNECT git.example.com:22 200")
    postern.audit.wait(
        event="connect", port=443, upstream=None, detail="through the proxy, by name"
    )
    assert not [name for _, name in lab.dns.queries() if "evil" in name]


def test_where_the_proxy_resolves_every_host_is_a_sibling(lab, box):
    start(box)
    lab.dns.set("www.example.org", WEB4)
    options = "--allow", "www.example.org", "--proxy", AT_PROXY, "--proxy-resolves"
    postern = box.daemon(*options, policy=INSPECTED)
    forged = "-kT", "/etc/hosts", "-H", "Host: example.com", "https://www.example.org/files/a"
    curl(postern, *forged)
    assert "hello" in curl(postern, "https://example.com").stdout
    assert lab.web.log.wait(method="GET") and not lab.web.log.records(method="PUT")
    postern.audit.wait(reason="host-mismatch")


def test_no_name_that_the_proxy_resolves_leads_to_the_proxy(lab, box):
    squid = start(box, ports="1-65535")
    rules = "--allow", f"tcp://{Squid.NAME}:3128", "--allow", "0.0.0.0/0:443", *WEB
    postern = box.daemon(*rules, "--proxy", AT_PROXY, "--proxy-resolves")
    client = postern.connect(Squid.NAME, Squid.PORT)
    postern.audit.wait(verdict="deny", port=Squid.PORT, reason="address-not-allowed")
    assert read_rest(client) == b""
    assert "hello" in curl(postern, "-x", AT_PROXY, "https://example.com").stdout
    assert [squid.wait("CONNECT example.com:443 200")] == squid.requests()


@pytest.mark.parametrize("how", [[], ["-x", AT_PROXY]], ids=["direct", "addressed"])
def test_an_exception_by_name_holds_where_an_address_rule_allows(box, how):
    squid = Squid(box)
    squid.only_way_out(direct=(MIRROR4,))
    rules = "--allow", "mirror.example.com", "--allow", f"{MIRROR4}:443"
    postern = box.daemon(*rules, "--proxy", AT_PROXY, "--no-proxy", "mirror.example.com")
    assert "hello" in curl(postern, *how, "https://mirror.example.com").stdout
    assert "detail" not in postern.audit.wait(event="connect", upstream=f"{MIRROR4}:443")


def test_a_proxy_that_was_never_found_is_named_as_the_cause(box):
    postern = box.daemon(
        *WEB, "--proxy", "http://nowhere.example.com:80", "--no-proxy", "example.com"
    )
    assert "name could not be resolved" in curl(postern, "http://example.com").stdout


@pytest.mark.parametrize("way", ["connect", "reroute"])
def test_a_guest_does_not_reach_the_hosts_loopback(box, way):
    guest, server = Guest(box, 1), box.listen("127.0.0.1", 7000)
    text = "on_mismatch: reroute\nallow: [example.com, 'localhost:7000', '127.0.0.1:7000']"
    postern = box.daemon("--interface", "tap*", "--proxy", Squid(box).url, policy=text)
    how = ["-px", AT_PROXY] if way == "connect" else ["--connect-to", f"::{WEB4}:"]
    curl(guest, "-m5", "--noproxy", "", *how, "http://localhost:7000/")
    postern.audit.wait(verdict="deny", port=7000, reason="address-not-allowed")
    assert not select.select([server], [], [], 0)[0]
    assert "hello" in curl(guest, "https://example.com").stdout


def test_surface_says_who_guards_addresses(box):
    def details(*arguments):
        report = json.loads(box.postern("surface", *WEB, "--json", *arguments).stdout)
        return [each["detail"] for each in report["channels"] if each["channel"] == "proxy"]

    assert details() == []
    assert "checked addresses" in details("--proxy", AT_PROXY)[0]
    assert "the address guard is the proxy's job" in details("--proxy-resolves")[0]


def test_only_web_traffic_is_given_to_the_proxy(lab, box, guard):
    squid = Squid(box, ports="9443")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(lab.web.certificate, lab.web.key)

    def greet(client):
        with context.wrap_socket(client, server_side=True) as secured:
            secured.sendall(b"hello")

    lab.dns.set("www.example.com", SPARE4[0])
    box.internet.serve(SPARE4[0], 9443, greet)
    rules = ["--allow", "tcp://git.example.com:22", "--allow", "www.example.com:9443"]
    postern = guard(*rules, env={"HTTPS_PROXY": squid.url})
    postern.run(["git", "ls-remote", lab.git.SSH], check=True)
    for protocol in "imap", "http/1.1":
        client = ssl.create_default_context(cafile=lab.web.ca)
        client.set_alpn_protocols([protocol])
        stream = postern.connect(SPARE4[0], 9443)
        with client.wrap_socket(stream, server_hostname="www.example.com") as secured:
            assert secured.recv(5) == b"hello"
    records = postern.audit.wait_many(2, event="connect", port=9443)
    assert [record.get("detail") for record in records] == [None, "through the proxy"]
    assert [squid.wait(f"CONNECT {SPARE4[0]}:9443 200")] == squid.requests()


@pytest.mark.parametrize("tls", [False, True], ids=["http", "https"])
def test_a_server_may_speak_first_and_port_80_needs_no_name(box, tls):
    squid = start(box, tls=tls, ports="443 25")
    box.internet.serve(SPARE4[0], 25, lambda client: client.sendall(b"220 hello\r\n"))
    rules = ["--allow", f"{SPARE4[0]}:25", "--allow", f"{WEB4}:80"]
    postern = box.daemon(*rules, "--proxy", squid.url)
    tunnel = postern.connect(Squid.ADDRESS, Squid.PORT)
    tunnel.sendall(f"CONNECT {SPARE4[0]}:25 HTTP/1.1\r\n\r\n".encode())
    assert tunnel.makefile("rb").read().endswith(b"established\r\n\r\n220 hello\r\n")
    assert "hello" in curl(postern, f"http://{WEB4}/").stdout
    # The proxy would go to the Host, which no rule allows.
    assert "hello" not in curl(postern, "-H", "Host: evil.example.net", f"http://{WEB4}/").stdout
    assert not box.lab.web.log.records(address=EVIL4)


@pytest.mark.parametrize("rule", [f"tcp://{Squid.NAME}:3128", f"{Squid.ADDRESS}:3128"])
def test_a_workload_that_speaks_to_the_proxy_is_judged_by_its_target(lab, box, guard, rule):
    squid = start(box, ports="1-65535")
    postern = guard(*WEB, "--allow", "www.example.com:8080", "--allow", rule, "--proxy", squid.url)
    assert "hello" in curl(postern, "-x", AT_PROXY, "https://example.com").stdout
    both = curl(postern, "-x", AT_PROXY, "http://example.com", "http://www.example.com:8080")
    assert both.stdout.count("hello") == 2
    lab.web.log.wait(host="www.example.com", port=8080)

    assert "403" in curl(postern, "-x", AT_PROXY, "https://evil.example.net").stderr
    assert "not-allowed" in curl(postern, "-ix", AT_PROXY, "http://evil.example.net").stdout
    assert curl(postern, "-kx", AT_PROXY, f"https://{EVIL4}").returncode != 0
    postern.audit.wait(verdict="deny", host="evil.example.net", port=443)

    tunnel = postern.connect(Squid.ADDRESS, Squid.PORT)
    tunnel.sendall(b"CONNECT example.com:443 HTTP/1.1\r\n\r\n")
    assert tunnel.recv(100).startswith(b"HTTP/1.1 200")
    with pytest.raises(ssl.SSLError, match="ACCESS_DENIED"):
        ssl.create_default_context().wrap_socket(tunnel, server_hostname="evil.example.net")

    # Neither an odd form nor a wait gets a stream to the proxy itself.
    for delay_s, method in (0, b"\r\nCONNECT"), (1.3, b"CONNECT"):
        client = postern.connect(Squid.ADDRESS, Squid.PORT)
        time.sleep(delay_s)
        try:
            client.sendall(method + b" evil.example.net:443 HTTP/1.1\r\n\r\n")
            answer = client.recv(100)
        except ConnectionError:
            answer = b""
        assert b" 200 " not in answer
    postern.audit.wait(verdict="deny", port=Squid.PORT, reason="address-not-allowed")
    assert not [line for line in squid.requests() if "evil" in line or "3128" in line]
    assert not lab.web.log.records(host="evil.example.net")


@pytest.mark.parametrize("way", ["relayed", "inspected", "proxied"])
def test_a_silent_family_is_raced_and_then_remembered(box, guard, way):
    options = ["--proxy", Squid(box).url] if way == "proxied" else []
    rules = f"""table inet silence {{ chain input {{ type filter hook input priority 0
        ip6 daddr {{ {WEB6}, {MIRROR6} }} meta l4proto tcp drop; }}; }}"""
    box.internet.run(["nft", "-f", "-"], input=rules, check=True)
    box.internet.cleanup.callback(box.internet.run, "nft delete table inet silence")
    box.lab.dns.set("example.com", WEB4, WEB6, MIRROR6)
    postern = guard(policy=INSPECTED) if way == "inspected" else guard(*WEB, *options)
    postern.call(socket.getaddrinfo, "example.com", 443)

    def dialled():
        before = len(postern.audit.records(event="connect"))
        resolve = f"example.com:443:[{WEB6}]"
        assert "hello" in postern.run(["curl", "--resolve", resolve, "https://example.com"]).stdout
        return [record["upstream"] for record in postern.audit.records(event="connect")[before:]]

    assert dialled()[:2] == [f"[{WEB6}]:443", f"{WEB4}:443"]
    assert dialled()[0] == f"{WEB4}:443"
    postern.audit.wait_many(2, event="close", upstream=f"{WEB4}:443")
