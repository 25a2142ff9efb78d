"""`postern learn`: observe, learn, enforce."""

import itertools
import json

import pytest
from evidence import chained, connect, is_text, joined
from test_recipes import write_package

from lab import EVIL4, SPARE4, WEB4
from lab.verdaccio import Verdaccio


def learn(box, *arguments, **options):
    """The policy's text and the report, once `check` has passed the text."""
    text = box.postern("learn", *arguments, check=True, **options).stdout
    assert is_text(text)
    (box.dir / "learned.yaml").write_text(text)
    box.postern("check", "--policy", box.dir / "learned.yaml", check=True)
    return text, json.loads(box.postern("learn", "--json", *arguments, **options).stdout)


def observe_and_enforce(box, work, **options):
    observed = box.postern_run("--observe", command=work, **options)
    assert observed.returncode == 0, observed.stderr
    text, report = learn(box, observed.audit.path)
    enforced = box.postern_run(command=work, policy=text, **options)
    assert (enforced.returncode, enforced.stdout) == (0, observed.stdout), text
    assert not enforced.audit.records(verdict="deny")
    return text, report["policy"]["allow"]


def test_npm_install_and_git_clone_pass_under_what_was_learned(lab, box):
    host = Verdaccio(lab, box).HOST
    npmrc = box.dir / "npmrc"
    npmrc.write_text(f"registry=https://{host}/\n//{host}/:_authToken=any\nupdate-notifier=false\n")
    env = {"NPM_CONFIG_USERCONFIG": str(npmrc), "NPM_CONFIG_GLOBALCONFIG": "/dev/null"}
    package = write_package(box.dir / "widget", "1.0.0")
    box.internet.run("npm publish", cwd=package, env=env, check=True)
    work = (
        "cd $(mktemp -d) && echo {} > package.json"
        " && npm install --silent --cache cache @acme/widget && node node_modules/@acme/widget"
        f" && git clone -q {lab.git.HTTPS} a && git clone -q {lab.git.SSH} b && cat ?/README"
    )
    text, allow = observe_and_enforce(box, work, env=env)
    assert allow == ["tcp://git.example.com:22", "https://git.example.com", f"https://{host}"]

    box.witness.clear()
    other = f"curl -f --resolve evil.example.net:443:{EVIL4} https://evil.example.net/"
    denied = box.postern_run(command=other, policy=text)
    assert denied.returncode != 0
    denied.audit.wait(verdict="deny", host="evil.example.net")
    assert not box.witness.packets(EVIL4)


def test_requests_that_were_all_seen_are_the_only_ones_allowed(lab, box):
    text, _ = observe_and_enforce(box, "curl -f http://example.com/a && curl -fd x example.com/b")
    others = "curl example.com/b; curl -d x example.com/a; curl example.com/c"
    lab.web.reset()
    assert box.postern_run(command=others, policy=text).stdout.count("-not-allowed") == 3
    assert not lab.web.log.records()


SLOW_TLS = """python3 -c "import socket, ssl, time
plain = socket.create_connection(('example.com', 443)); time.sleep(1.3)
ssl.create_default_context().wrap_socket(plain, server_hostname='example.com')"
"""


@pytest.mark.parametrize(
    ("work", "rule"),
    [
        ("getent ahostsv4 v4.example.com", "dns://v4.example.com"),
        (f"curl -fk https://{WEB4}:8443/", f"{WEB4}:8443"),
        (f"bash -c 'echo a >/dev/udp/{SPARE4[0]}/123; sleep 0.2'", f"udp://{SPARE4[0]}:123"),
        ("curl -f -HConnection:upgrade -HUpgrade:websocket example.com", "http://example.com"),
        ("curl -f --path-as-is http://example.com/a/../b", "http://example.com"),
        (
            "openssl s_client -noservername v4.example.com:443 </dev/null >&2",
            "tcp://v4.example.com:443",
        ),
        (SLOW_TLS, "https://example.com"),
    ],
    ids=["lookup", "address", "udp", "upgrade", "dot-segment", "no-sni", "slow-client"],
)
def test_each_kind_of_traffic_gets_the_rule_that_it_needs(box, work, rule):
    assert observe_and_enforce(box, work)[1] == [rule]


def request(method, path, **fields):
    return connect("example.com", event="request", method=method, path=path, **fields)


def lookup(host, **fields):
    return {"event": "dns", "verdict": "allow", "host": host, "type": "A", **fields}


RULE = {"host": "example.com", "ports": [443], "protocol": "tls"}
REFUSED = {"verdict": "deny", "reason": "path-not-allowed"}
GET_A = RULE | {"methods": ["GET"], "paths": ["/a"]}
WORDS = ["".join(letters) for letters in itertools.product("abcdefghijk", repeat=3)]
PATHS, METHODS = [f"/{word}" for word in WORDS], [word.upper() for word in WORDS[:70]]
ADDRESSES = [f"10.0.{number // 200}.{number % 200}" for number in range(300)]
CASES = {
    "private": (
        [connect("example.com", upstream=f"{each}:443") for each in (WEB4, "10.0.5.1")],
        [RULE | {"addresses": ["10.0.5.1", WEB4]}],
    ),
    "ipv6": ([connect("", destination="[2001:db8::7]:443")], ["[2001:db8::7]:443"]),
    "partly unread": ([request("GET", "/a"), connect("example.com")], ["https://example.com"]),
    "a star": ([request("GET", "/**")], [RULE | {"methods": ["GET"]}]),
    "a quote": ([request("GET", '/"]#')], [RULE | {"methods": ["GET"]}]),
    "an id": ([request("PUT", "/upload/83f41b92")], [RULE | {"methods": ["PUT"]}]),
    "a rare method": ([request("LIST2", "/a")], [RULE | {"methods": ["LIST2"], "paths": ["/a"]}]),
    "no method's name": ([request("ALL", "/")], ["https://example.com"]),
    "raw UTF-8": (
        [request("GET", r"/caf\xc3\xa9")],
        [RULE | {"methods": ["GET"], "paths": ["/caf%c3%a9"]}],
    ),
    "odd method": ([request("get", "/")], ["https://example.com"]),
    "a denied path": (
        [request("GET", "/1"), request("GET", "/2", **REFUSED)],
        [RULE | {"methods": ["GET"], "paths": ["/1"]}],
    ),
    "too wide": ([request("GET", "/*"), request("GET", "/2", **REFUSED)], []),
    "denied": ([lookup("example.com"), connect("example.com", verdict="deny")], []),
    "search domain": (
        [lookup("example.com.corp.example"), connect("example.com")],
        ["https://example.com"],
    ),
    "wildcards": ([connect("*"), connect("*.example.com"), lookup("a\nallow: ['*']")], []),
    "a comment": ([request("GET", "/\ndeny: [\x85\u2028\r", verdict="deny", reason="\n-")], []),
    "many paths": (
        [request("GET", path) for path in PATHS],
        [RULE | {"methods": ["GET"], "paths": PATHS[:1024]}],
    ),
    "many methods": (
        [request(method, "/a") for method in METHODS],
        [RULE | {"methods": [method], "paths": ["/a"]} for method in METHODS[:64]],
    ),
    "a long path": ([request("GET", "/a"), request("PUT", "/" + "b" * 512)], [GET_A]),
    "a cut path": ([request("GET", "/a"), request("PUT", "/" + "b" * 2047 + "...")], [GET_A]),
    "many addresses": (
        [connect("example.com", upstream=f"{each}:443") for each in ADDRESSES],
        [RULE | {"addresses": sorted(ADDRESSES[:256])}],
    ),
    "opened in advance": ([request("GET", "/a"), connect("example.com", 443, "tcp")], [GET_A]),
    "no request": ([connect("example.com", inspected=True)], []),
    "port 53": ([connect("example.com", 53)], []),
}


@pytest.mark.parametrize("case", CASES)
def test_a_log_gives_these_rules(box, case):
    records, allow = CASES[case]
    assert learn(box, "-", input=joined(chained(records)))[1]["policy"]["allow"] == allow


def closed(host, protocol, conn):
    return connect(host, 443, protocol, event="close", conn=conn, bytes_up=9, verdict=None)


# Each record is one that keeps some rule narrow.
WORK = [
    {"event": "policy", "action": "start"},
    request("GET", "/a"),
    connect("example.com", inspected=True),
    connect("ids.example.com", event="request", method="GET", path="/1"),
    connect("ids.example.com", event="request", method="GET", path="/2", **REFUSED),
    connect("ws.example.com", event="request", method="GET", path="/", irregular=True),
    connect("ws.example.com", event="request", method="PUT", path="/", **REFUSED),
    connect("slow.example.com", 443, "tcp", conn=7),
    closed("slow.example.com", "tls", 7),
    lookup("evil.example.net"),
    connect("evil.example.net", verdict="deny"),
    connect("plain.example.com"),
    {"event": "control", "action": "stop"},
]
DAMAGE = {
    "removed": lambda lines, at: lines[:at] + lines[at + 1 :],
    "torn": lambda lines, at: [*lines[:at], lines[at][:40], *lines[at + 1 :]],
    "edited": lambda lines, at: [*lines[:at], lines[at].replace(".com", ".org"), *lines[at + 1 :]],
    "inserted": lambda lines, at: [*lines[:at], lines[at].replace("GET", "PUT"), *lines[at:]],
    "beginning lost": lambda lines, at: lines[at + 1 :],
    "dropped": lambda _, at: chained(
        [*WORK[:at], {"event": "control", "reason": "audit-unavailable"}, *WORK[at + 1 :]]
    ),
}


def rules_of(box, lines):
    return json.loads(box.postern("learn", "--json", "-", input=joined(lines)).stdout)["policy"][
        "allow"
    ]


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_to_a_log_never_widens_the_policy(box, damage):
    lines = chained(WORK)
    whole = rules_of(box, lines)
    assert whole[0] == GET_A and len(whole) == 4
    for at in range(len(lines) - 1):
        rules = rules_of(box, DAMAGE[damage](lines, at))
        assert [rule for rule in rules if rule not in whole] == [], at
        assert GET_A in rules or at < 3 or damage == "beginning lost"


def test_folded_denials_keep_paths_exact(box):
    folded = {"event": "request", "count": 9, **REFUSED}
    rules = rules_of(box, chained([request("GET", "/1"), folded]))
    assert rules == [RULE | {"methods": ["GET"], "paths": ["/1"]}]


def test_the_logs_of_two_runs_keep_their_methods(lab, box):
    logs = [box.postern_run("--observe", command=f"curl example.com/{x}").audit.path for x in "ab"]
    text, report = learn(box, *logs)
    assert "restarted" in report["gaps"][0]
    lab.web.reset()
    box.postern_run(command="for x in a b; do curl -d x example.com/$x; curl example.com/$x; done",
                    policy=text)  # fmt: skip
    lab.web.log.wait(uri="/b")
    assert [(r["method"], r["uri"]) for r in lab.web.log.records()] == [
        ("GET", "/a"),
        ("GET", "/b"),
    ]


def test_comments_have_the_counts_the_denials_and_the_gaps(box):
    records = [
        *[connect("example.com")] * 2,
        connect("other.example.com", sandbox="vm"),
        connect("evil.example.net", verdict="deny", reason="denied", count=4),
        {"event": "dns", "sandbox": "all", "verdict": "allow", "count": 9},
        {"event": "control", "reason": "audit-unavailable", "count": 5},
    ]
    text, _ = learn(box, "-", "--sandbox", "all", input=joined(chained(records)))
    assert 'allow:\n  - "https://example.com"  # 2 connections\n\n' in text
    assert "#   4 x denied: connect evil.example.net:443 tls\n" in text
    assert "without their targets: 9\n#   records that were dropped: 5\n" in text
    assert (
        box.postern("learn", "-", "--sandbox", "al", input=joined(chained(records))).returncode == 1
    )
