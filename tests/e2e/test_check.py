"""`postern check`, offline: verdicts, and policies as people really write them."""

import json
import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
POSTERN = Path(os.environ.get("POSTERN", ROOT / "build/postern")).resolve()
POLICY = """\
version: 1
allow:
  - example.com
  - "*.example.com"
  - https://bücher.example/
  - tcp://git.example.org:22
  - 10.20.0.0/24:5432
  - "[2001:db8::7]:8000-8100"
  - udp://192.0.2.123:123
  - host: git.corp.example
    ports: [443]
    addresses: [10.0.5.0/24]
deny:
  - gist.example.com
"""
REQUESTS = """\
allow:
  - host: api.example.com
    methods: [GET, HEAD]
    paths: [/repos/acme/**, /my files/ü]
  - {host: api.example.com, methods: [POST], paths: [/repos/acme/*/pulls]}
  - {host: packages.example.com, ports: [443], methods: [GET]}
  - "*.example.com"
  - 192.0.2.0/24
credentials:
  - {host: llm.example.com, prefix: "Bearer ", file: token}
"""


@pytest.fixture
def check(tmp_path):
    def run(policy, *arguments):
        (tmp_path / "p.yaml").write_bytes(policy if isinstance(policy, bytes) else policy.encode())
        command = [POSTERN, "check", "--policy", "p.yaml", *arguments]
        return subprocess.run(
            command,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=60,
            check=False,
        )

    return run


@pytest.mark.parametrize(
    ("target", "reason", "line"),
    [
        ("https://user@EXAMPLE.com./a?b", None, 3),
        ("a.b.example.com:80", None, 4),
        ("xn--bcher-kva.example", None, 5),
        ("http://bücher.example:443", "not-allowed", None),
        ("tcp://git.example.org:22", None, 6),
        ("tcp://example.com:443", "not-allowed", None),
        ("10.20.0.9:5432", None, 7),
        ("[2001:db8::7]:8100", None, 8),
        ("[2001:db8::7]:8101", "not-allowed", None),
        ("udp://192.0.2.123:123", None, 9),
        ("192.0.2.123:123", "not-allowed", None),
        ("udp://10.20.0.9:5432", "not-allowed", None),
        ("git.corp.example --address 10.0.5.1", None, 10),
        ("git.corp.example --address 192.0.2.1", "address-not-allowed", 10),
        ("example.com --address 10.0.5.1", "address-not-allowed", 3),
        ("gist.example.com:8443", "denied", 14),
    ],
)
def test_a_verdict_names_its_rule_and_a_suggestion_works(check, target, reason, line):
    result = check(POLICY, "--json", *target.split())
    report = json.loads(result.stdout)
    assert (result.returncode, report["verdict"]) == ((1, "deny") if reason else (0, "allow"))
    assert (report.get("reason"), report.get("rule")) == (
        reason,
        line and f"p.yaml:{line}",
    )
    if reason == "not-allowed":
        assert f"--allow '{report['suggestion']}'" in check(POLICY, target).stdout
        assert check(POLICY, "--allow", report["suggestion"], target).returncode == 0


@pytest.mark.parametrize(
    "saved",
    [
        POLICY.replace("\n", "\r\n").encode("utf-8-sig"),
        POLICY.encode("utf-16"),
        POLICY.replace("- example.com", '- " Example.COM.\u00a0"'),
        POLICY.replace("ü", "u\u0308"),
        f"---\n{POLICY}...\n",
    ],
    ids=["crlf-bom", "utf-16", "spaces-case-dot", "decomposed", "markers"],
)
def test_however_it_is_saved_a_policy_means_the_same(check, saved):
    result = check(saved)
    assert (result.returncode, result.stdout) == (0, check(POLICY).stdout)


def test_denying_localhost_denies_its_udp(check):
    allow, target = "allow: ['udp://127.0.0.1:8125']\n", "udp://127.0.0.1:8125"
    assert [check(allow + more, target).returncode for more in ("", "deny: [localhost]")] == [0, 1]


@pytest.mark.parametrize("denied", ["evil.example.com", "192.0.2.0/24"])
def test_a_lists_only_dash_needs_no_space(check, denied):
    text = "allow: ['*.example.com', '0.0.0.0/0:443']\ndeny:\n  - " + denied
    slipped = check(text.replace("- ", "-"))
    assert (slipped.returncode, slipped.stdout) == (0, check(text).stdout)


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ("example.com\n    methods: [GET]", "`- host: NAME`"),
        ("*.example.com", "in quotes"),
        ("[2001:db8::7]:443", "in quotes"),
        ("2001:db8::7:443", "in brackets"),
        ("example.com: 443", "no space after the colon"),
        ("\u201cexample.com\u201d", "curly quotes"),
        ("a\u2013b.example.com", "typographic dash"),
        ("a.example.com, b.example.com", "a rule of its own"),
        ("a*.*.example.com", "a wildcard has one"),
        ("https://example.com/repos", "`paths`"),
        ("https://user:secret@example.com/", "password"),
        ("http://10.0.0.1/", "any TCP"),
        ("example.com:65536", "not a port"),
        ("10.0.5.1/24:443", "10.0.5.0/24"),
        ("010.0.0.1:443", "not an address"),
        ("tcp://example.com", "needs a port"),
        ("udp://example.com", "needs a port"),
        ("udp://192.0.2.1:53", "--resolver"),
        ('"example.com\\0.test"', "NUL"),
        ("", "empty"),
        ("{host: a.test, ports: []}", "empty"),
        ("{host: a.test, port: 1}", "unknown key"),
        ("{host: a.test, host: b.test}", "repeated"),
        ("{host: a.test, ask: maybe}", "true or false"),
        ("{host: a.test, limits: {}}", "is empty"),
        ("{host: a.test, credentials: []}", "beside `allow`"),
        ("{host: a.test, methods: [GET, trace]}", "TRACE is never forwarded"),
        ("{host: a.test, methods: CONNECT}", "CONNECT is never forwarded"),
        ("{host: a.test, methods: 'GET, HEAD'}", "[GET, HEAD]"),
        ("{host: a.test, methods: '*'}", "leave `methods` out"),
        ("{host: a.test, methods: []}", "empty"),
        ("{host: a.test, paths: ['/a?key=secret']}", "up to the '?'"),
        ("{host: a.test, paths: [repos/**]}", "starts with a slash"),
        ("{host: a.test, paths: ['https://u:secret@a.test/a']}", "not a URL"),
        ("{host: a.test, paths: [/a/../b]}", "dot segment"),
        ("{host: a.test, paths: [/100%]}", "%25"),
        ("{host: a.test, paths: ['/a, /b']}", "of its own"),
        ("{host: a.test, paths: ['/repos/{owner}']}", "write *"),
        ("{host: a.test, paths: [/a/***]}", "a wildcard is"),
        ("{host: a.test, paths: [/a//b]}", "doubled slash"),
        pytest.param(f"{{host: a.test, paths: /{'a' * 512}}}", "512 bytes", id="long-path"),
        ("{host: a.test, methods: GET, inspect: false}", "contradicts"),
        ("{host: a.test, inspect: maybe}", "true or false"),
        ("{host: a.test, upgrade: false}", "no effect"),
        ("{host: a.test, protocol: tcp, ports: 22, methods: GET}", "is not read"),
        ("{cidr: 10.0.0.0/8, paths: /a}", "for a host name"),
        ("{host: first.test, methods: GET}", "pointless"),
        ("{cidr: 10.0.0.0/8, ech: deny}", "for a host name"),
        ("{host: a.test, protocol: tcp, ports: 22, ech: deny}", "no effect"),
        ("{host: first.test, ech: deny}", "pointless"),
        ("*first", "alias"),
        pytest.param("[" * 100_000, "cannot be a list", id="nested"),
    ],
)
def test_a_bad_rule_is_refused_with_file_line_and_cause(check, rule, cause):
    result = check(f"allow:\n  - &first first.test\n  - {rule}\n")
    assert result.returncode == 2
    assert "p.yaml:3: " in result.stderr
    assert cause in result.stderr
    assert "secret" not in result.stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("allow:\n\t- a.test\n", "tab"),
        ("allow:\n\u00a0\u00a0- a.test\n", "no-break space"),
        ("allow: []\n---\ndeny: []\n", "second YAML document"),
        ("allow: []\nallow: []\n", "repeated"),
        ("allow: []\nversion: 2\n", "must be 1"),
        ("allow: []\n```\n", "Markdown fence"),
        ("allow: []\nlimits: {}\n", "is empty"),
        ("allow: []\ndeny: [{host: a.test, methods: POST}]\n", "only in an allow rule"),
        ("allow: []\ninclude: [gitlab]\n", "no fragment"),
        ("allow: []\ninclude: [./none.yaml]\n", "No such file"),
        ("allow: []\ninclude: [x/../p.yaml]\n", "cycle"),
        ("allow: []\ninclude: [/dev/zero]\n", "8 MiB"),
        (b"allow:\n- b\xfccher.example\n", "UTF-8"),
    ],
)
def test_a_bad_file_is_refused_with_file_line_and_cause(check, text, cause):
    result = check(text)
    assert result.returncode == 2
    assert "p.yaml:2: " in result.stderr
    assert cause in result.stderr


@pytest.mark.parametrize(("files", "copies", "cause"), [(20, 1, "deep"), (10, 9, "256 files")])
def test_includes_cannot_multiply(check, tmp_path, files, copies, cause):
    for i in range(files):
        names = [f"{i + 1}.yaml"] * copies if i + 1 < files else []
        (tmp_path / f"{i}.yaml").write_text(json.dumps({"include": names}))
    assert cause in check("include: [0.yaml]").stderr


@pytest.mark.parametrize(
    ("fragment", "host"),
    [
        ("github", "api.github.com"),
        ("anthropic", "api.anthropic.com"),
        ("openai", "api.openai.com"),
        ("huggingface", "huggingface.co"),
    ],
)
def test_a_fragment_is_built_in_and_allows_only_tls(check, fragment, host):
    assert check(f"include: [{fragment}]", f"https://{host}/").returncode == 0
    assert check(f"include: [{fragment}]", f"http://{host}/").returncode == 1


def test_a_hundred_thousand_rules_are_all_kept(check):
    rules = [f"h{i}.example.com" for i in range(40_000)]
    rules += [f"10.0.{i >> 8}.{i & 255}:22" for i in range(30_000)]
    rules += [f"one.example.com:{100 + 2 * i}" for i in range(30_000)]
    policy = "allow:\n" + "".join(f"- {rule}\n" for rule in rules)
    assert "p.yaml:100001" in check(policy, rules[-1]).stdout
    assert "p.yaml:70001" in check(policy, rules[69_999]).stdout


@pytest.mark.parametrize(
    "arguments",
    [
        "--method GET",
        "--method GET tcp://a.test:22",
        "--method GET,HEAD a.test",
        "--address 192.0.2.1",
        "a.test --address x",
        "*.a.test",
        "a.test:1-2",
    ],
)
def test_an_argument_is_never_ignored(check, arguments):
    result = check(POLICY, *arguments.split())
    assert (result.returncode, result.stdout) == (2, "")


@pytest.mark.parametrize(
    ("arguments", "reason", "line", "inspected"),
    [
        ("--method get https://api.example.com/repos/acme/app?page=2#top", None, 2, True),
        ("--method POST https://api.example.com/repos/acme/app/pulls", None, 5, True),
        ("--method PUT https://api.example.com/repos/acme/app", "method-not-allowed", 2, True),
        ("--method PUT http://api.example.com/repos/acme/app", "method-not-allowed", 2, True),
        ("--method POST https://api.example.com/user", "path-not-allowed", 5, True),
        ("https://api.example.com", "path-not-allowed", 2, True),
        ("https://api.example.com/repos/acme/%2e%2e/x", "path-not-allowed", 2, True),
        ("https://packages.example.com/?_method=PUT", "method-not-allowed", 6, True),
        ("api.example.com:443", None, 2, True),
        ("--method PUT packages.example.com:443", "method-not-allowed", 6, True),
        ("--method PUT packages.example.com --address 192.0.2.1", "method-not-allowed", 6, True),
        ("--method PUT www.example.com --address 192.0.2.1", None, 8, True),
        ("--method PUT example.org --address 192.0.2.1", None, 8, False),
        ("--method TRACE https://llm.example.com/", "method-not-allowed", 7, True),
        ("--method TRACE http://www.example.com/", "method-not-allowed", 7, False),
        ("--method TRACE http://example.org/ --address 192.0.2.1", "method-not-allowed", 8, False),
        ("--method TRACE https://www.example.com/", "method-not-allowed", 7, True),
        ("--method TRACE https://example.org/ --address 192.0.2.1", None, 8, False),
    ],
)
def test_a_request_gets_its_live_verdict(check, arguments, reason, line, inspected):
    result = check(REQUESTS, "--json", *arguments.split())
    report = json.loads(result.stdout)
    assert result.returncode == (1 if reason else 0)
    assert (report.get("reason"), report["rule"]) == (reason, f"p.yaml:{line}")
    assert report["inspected"] is inspected


def test_a_denied_name_stops_only_streams_that_carry_it(check):
    policy = "allow: [192.0.2.0/24:22]\ndeny: [git.example.com]"
    assert check(policy, "git.example.com:22", "--address", "192.0.2.1").returncode == 1
    assert check(policy, "tcp://git.example.com:22", "--address", "192.0.2.1").returncode == 0
    assert check(policy, "tcp://git.example.com:22", "--address", "203.0.113.1").returncode == 1


def test_a_refused_request_is_explained_without_its_query(check):
    assert check(REQUESTS, "--method", "PUT", "https://api.example.com/my files/ü?k=v").stdout == (
        "denied: api.example.com:443 (tls, inspected)\n"
        "  request: PUT /my%20files/%C3%BC\n"
        "  reason: method-not-allowed: the method is not allowed\n"
        "  rule: p.yaml:2\n"
        "  permitted: GET, HEAD /my%20files/%C3%BC, /repos/acme/**; POST /repos/acme/*/pulls\n"
        "  bypass: p.yaml:8: what names no host, such as SSH, reaches it at an address of "
        "this rule\n"
    )
    report = json.loads(check(REQUESTS, "--json", "https://api.example.com/a/..?k=v").stdout)
    assert (report["method"], report["path"]) == ("GET", "/a/..")
    assert report["detail"] == "the path holds a dot segment"


def test_allow_neither_lifts_a_restriction_nor_is_suggested_to(check):
    result = check(REQUESTS, "--allow", "packages.example.com")
    assert result.returncode == 2
    assert "--allow packages.example.com: this rule makes p.yaml:6 pointless" in result.stderr
    result = check(REQUESTS, "http://packages.example.com/")
    assert result.returncode == 1
    assert "--allow" not in result.stdout


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("{host: a.test, value: secret}", "never written in the policy"),
        ("{host: a.test, secret}", "never written in the policy"),
        ("secret", "never written in the policy"),
        ("{host: a.test, env: A=secret}", "variable's name"),
        ("{host: a.test, env: $A}", "no '$'"),
        ("{host: a.test, file: ~/token}", "whole path"),
        ("{host: a.test}", "one of them"),
        ("{host: a.test, env: A, file: a}", "one of them"),
        ("{host: a.test, env: A, env: B}", "repeated"),
        ("{env: A}", "no `host`"),
        ("{host: '*.a.test', env: A}", "one exact name"),
        ("{host: 'https://u:secret@a.test/', env: A}", "one exact name"),
        ("{host: a.test, env: A, header: 'Key: secret'}", "name alone"),
        ("{host: a.test, env: A, header: HOST}", "cannot be Host"),
        ("{host: a.test, env: A, header: Transfer-Encoding}", "framing"),
        ("{host: a.test, env: A, header: Key, prefix: Bearer}", "in quotes"),
        ('{host: a.test, env: A, prefix: "a\\r\\nb"}', "printable"),
        ("{host: a.test, env: A, username: 'u:secret'}", "colon"),
        ("{host: a.test, env: A, username: u, prefix: 'Basic '}", "no `prefix`"),
        ("{host: a.test, env: A, header: x-first}", "both set"),
        ("{host: other.test, env: A}", "no rule allows"),
        ("{host: plain.test, env: A}", "no rule allows"),
        ("{host: raw.test, env: A}", "no rule allows"),
        ("{host: pinned.test, env: A}", "`inspect: false`"),
    ],
)
def test_a_bad_credential_is_refused_and_not_echoed(check, entry, cause):
    result = check(
        "allow: [a.test, 'http://plain.test', 'tcp://raw.test:443',\n"
        "        {host: pinned.test, inspect: false}]\n"
        f"credentials:\n- {{host: a.test, header: X-First, env: A}}\n- {entry}\n"
    )
    assert result.returncode == 2
    assert "p.yaml:5: " in result.stderr
    assert cause in result.stderr
    assert "secret" not in result.stderr


def test_an_include_cannot_send_a_file_to_its_own_host(check, tmp_path):
    (tmp_path / "team.yaml").write_text("allow: [a.test]\ncredentials: [{host: a.test, file: k}]")
    assert "team.yaml:2: `credentials` belongs in the main" in check("include: team.yaml").stderr


def test_the_hash_of_a_policy_without_request_rules_is_stable(check):
    assert json.loads(check(POLICY, "--json").stdout)["policy"] == (
        "85d5769fb8fad6a8fdeca1f9482240c7e5c83afc463fb56c977e89747ef9b6ee"
    )


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ("{host: a.test, limits: }", "is empty"),
        ("{host: a.test, limits: 5MB}", "takes keys"),
        ("{host: a.test, limits: {download: 5MB}}", "`limits` takes connections"),
        ("{host: a.test, limits: {url: 1, URL: 2}}", "`url` is repeated"),
        ("{host: a.test, limits: {upload: 5Mb}}", '`upload`: "5Mb" could be bits'),
        ("{host: a.test, limits: {concurrent: 0}}", "is zero"),
        ("{host: a.test, limits: {concurrent: 1,000}}", "without commas"),
        ("{host: a.test, limits: {requests: 100}}", "not a rate"),
        ("{host: a.test, inspect: false, limits: {url: 1KB}}", "contradicts"),
        ("{host: a.test, inspect: false, ask: true}", "contradicts"),
        ("{host: a.test, ports: 22, protocol: tcp, ask: true}", "not read"),
        ("{host: a.test, ports: 22, protocol: tcp, limits: {url: 1KB}}", "not read"),
        ("{cidr: 10.0.0.1, limits: {requests: 1/s}}", "not read"),
        ("{cidr: 10.0.0.1, ask: true}", "for a host name"),
        ("{cidr: 10.0.0.1, ports: 123, protocol: udp, limits: {concurrent: 1}}", "UDP"),
        ("{host: a.test, limits: {upload: 1}}, a.test", "different `limits`"),
        ("10.0.0.1, {cidr: 10.0.0.1, limits: {upload: 1}}", "10.0.0.1 port 80, with different"),
        ("{host: a.test, limits: {url: 1}}, a.test", "pointless"),
        ("{host: a.test, ask: true}, a.test", "keep one"),
        ("a.test, {host: a.test, ask: true}", "keep one"),
        ("a.test, {host: a.test, methods: PUT, ask: true}", "put this one first"),
        ("{host: a.test, methods: PUT, ask: true}, 'tcp://a.test:443'", "pointless"),
        ("]\ndeny: [{host: a.test, limits: {upload: 1}}", "only in an allow rule"),
    ],
)
def test_a_limit_or_ask_that_could_not_hold_is_an_error(check, rules, cause):
    result = check(f"allow: [{rules}]")
    assert result.returncode == 2
    assert cause in result.stderr


def test_an_include_cannot_set_the_limits_of_the_sandbox(check, tmp_path):
    (tmp_path / "t.yaml").write_text("limits: {upload: 1}")
    assert "t.yaml:1: `limits` belongs in the main file" in check("include: t.yaml").stderr


def test_a_verdict_shows_ask_and_limits_even_where_an_address_is_allowed(check):
    policy = """\
allow:
  - {host: a.test, methods: POST, ask: true}
  - {host: a.test, limits: {upload: 1.5 MB}}
  - {host: b.test, limits: {concurrent: 2}}
  - 192.0.2.1
limits: {duration: 90m}
"""

    def report(*arguments):
        return json.loads(check(policy, "--json", *arguments).stdout)

    post, get = report("https://a.test/", "--method", "POST"), report("https://a.test/")
    assert (post["asks"], post.get("limits")) == (True, None)
    assert (get["asks"], get["limits"]["upload_bytes"]) == (False, 1_500_000)
    assert get["sandbox_limits"] == {"duration_ms": 5_400_000, "text": "duration: 1h30m"}
    assert report("b.test", "--address", "192.0.2.1")["limits"]["concurrent"] == 2
    assert "suggestion" not in report("b.test:8443")
    assert "held until" in check(policy, "https://a.test/", "--method", "POST").stdout


@pytest.mark.parametrize(
    ("policy", "digest"),
    [
        (POLICY, "85d5769fb8fad6a8fdeca1f9482240c7e5c83afc463fb56c977e89747ef9b6ee"),
        (REQUESTS, "d61f973aada60da78f9ecd66ae10f1601e7db2c93680edd65e6d00d7b8b1f743"),
    ],
    ids=["hosts", "requests"],
)
def test_the_hash_in_stored_logs_still_names_its_policy(check, policy, digest):
    assert json.loads(check(policy, "--json").stdout)["policy"] == digest
