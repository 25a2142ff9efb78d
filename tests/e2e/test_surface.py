"""`postern surface`, offline: what is listed, what is flagged, and that `check` agrees."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
POSTERN = Path(os.environ.get("POSTERN", ROOT / "build/postern")).resolve()
TEAM = """\
allow:
  - packages.example.com
  - https://old.example.com/
  - "*.cdn.example.net"
  - wiki.example.com
deny: [old.example.com]
"""
POLICY = """\
include: [./team.yaml]
allow:
  - {host: packages.example.com, methods: [GET, HEAD], limits: {upload: 5MB, requests: 9/min}}
  - {host: api.example.com, protocol: tls, methods: [POST], paths: [/pulls], ask: true}
  - {cidr: 10.20.0.0/24, ports: [5000-6000]}
  - udp://192.0.2.123:123
deny:
  - "*.example.net"
  - 10.0.0.0/8:5432
  - 10.20.0.9
  - {host: wiki.example.com, protocol: http}
credentials:
  - {host: api.example.com, env: TOKEN}
"""


@pytest.fixture
def postern(tmp_path):
    def run(command, policy, *arguments):
        (tmp_path / "p.yaml").write_text(policy)
        (tmp_path / "team.yaml").write_text(TEAM)
        return subprocess.run(
            [POSTERN, command, "--policy", "p.yaml", *arguments],
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=60,
            check=False,
        )

    return run


@pytest.fixture
def report(postern):
    def run(policy, *arguments):
        result = postern("surface", policy, "--json", *arguments)
        assert (result.returncode, result.stderr) == (0, "")
        return json.loads(result.stdout)

    return run


def test_it_lists_what_includes_and_denials_leave(report):
    found = report(POLICY)
    keys = ("target", "protocols", "ports", "writes", "inspected", "asks")
    assert [tuple(entry[key] for key in keys) for entry in found["entries"]] == [
        ("packages.example.com", ["tls", "http"], ["80", "443"], False, True, False),
        ("api.example.com", ["tls"], ["443"], True, True, True),
        ("10.20.0.0/24", ["tcp"], ["5000-5431", "5433-6000"], True, False, False),
        ("192.0.2.123", ["udp"], ["123"], True, False, False),
        ("wiki.example.com", ["tls"], ["80", "443"], True, True, False),
    ]
    packages, api = found["entries"][:2]
    assert (packages["rule"], packages["credentials"]) == ("p.yaml:3", [])
    assert packages["limits"] == {
        "requests": {"count": 9, "period_ms": 60_000},
        "upload_bytes": 5_000_000,
        "text": "requests: 9/min, upload: 5MB",
    }
    assert api["credentials"] == [{"host": "api.example.com", "header": "Authorization"}]
    assert "10.20.0.9" in [denial["target"] for denial in found["denied"]]
    assert [each["channel"] for each in found["channels"]] == [
        "dns",
        "loopback",
        "inbound",
        "sockets",
    ]


def test_check_allows_exactly_the_ports_that_are_listed(postern, report):
    policy = """\
allow: ["tcp://*.a.example.com:1-12", "tcp://b.a.example.com:65534-65535"]
deny: ["*.example.com:3-4", "*.example.com:9", "*:4-6", "*.a.example.com:12-65534"]
"""
    assert [entry["ports"] for entry in report(policy)["entries"]] == [
        ["1-2", "7-8", "10-11"],
        ["65535"],
    ]
    allowed = [
        port
        for port in range(1, 14)
        if postern("check", policy, f"tcp://x.a.example.com:{port}").returncode == 0
    ]
    assert allowed == [1, 2, 7, 8, 10, 11]


OPEN = "writes unapproved uninspected unbounded"
BOUND = "\nlimits: {upload: 1GB}"


@pytest.mark.parametrize(
    ("policy", "kinds"),
    [
        ("allow: [example.com]", OPEN),
        ("allow: [{host: example.com, methods: GET}]" + BOUND, ""),
        ("allow: [{host: example.com, methods: GET, limits: {requests: 1/s}}]", "unbounded"),
        ("allow: [{host: example.com, methods: OPTIONS}]" + BOUND, "writes unapproved"),
        ("allow: [{host: example.com, methods: GET, upgrade: true}]" + BOUND, "writes unapproved"),
        ("allow: [{host: example.com, ask: true}]" + BOUND, "writes"),
        ("allow: ['udp://192.0.2.1:123']", OPEN),
        ("allow: ['udp://192.0.2.1:123']" + BOUND, "writes unapproved uninspected"),
        ("allow: ['*.example.com']", f"{OPEN} dns"),
        ("allow: ['*.internal']", f"{OPEN} dns"),
        ("allow: [github.io]", OPEN),
        ("allow: ['*.co.uk']", f"{OPEN} dns public-suffix"),
        ("allow: ['*.github.io']", f"{OPEN} dns public-suffix"),
        ("allow: ['*.рф']", f"{OPEN} dns public-suffix"),
        ("allow: ['*.acme.github.io']", f"{OPEN} dns"),
        ("allow: ['*.amazonaws.com']", f"{OPEN} dns public-suffix"),
        ("allow: ['*']", f"{OPEN} dns public-suffix wide"),
        ("allow: ['0.0.0.0/0:443']", f"{OPEN} wide"),
        ("allow: ['[2000::]/3:443']", f"{OPEN} wide"),
        ("allow: ['10.0.0.0/8:443']", OPEN),
        ("mode: observe", f"{OPEN} dns public-suffix wide"),
        ("mode: closed\nallow: ['*']", ""),
        ("allow: ['*.github.io']\ndeny: ['*.io']", ""),
    ],
)
def test_fail_on_fails_for_just_the_kinds_that_are_found(postern, report, policy, kinds):
    found = report(policy)["found"]
    assert [kind for kind in found if found[kind]] == kinds.split()
    result = postern("surface", policy, "--fail-on", ", ".join(found).upper())
    assert result.returncode == (1 if kinds else 0)
    assert re.findall(r"--fail-on (\S+):", result.stderr) == kinds.split()
    absent = [f"--fail-on={kind}" for kind in found if not found[kind]]
    assert postern("surface", policy, *absent).returncode == 0


def test_a_credential_under_a_wildcard_does_not_inspect_its_other_names(report):
    policy = """\
allow: ["*.example.com", b.example.com]
credentials: [{host: a.example.com, env: A}, {host: b.example.com, env: B}]
"""
    assert [
        (entry["inspected"], [each["host"] for each in entry["credentials"]])
        for entry in report(policy)["entries"]
    ] == [(False, ["a.example.com"]), (True, ["b.example.com"])]


def test_observe_mode_lets_writes_past_a_read_only_rule(report):
    found = report("allow: [{host: example.com, methods: GET}]", "--observe")["found"]
    assert found["writes"] == ["example.com", "observe"]


def test_what_run_opens_is_listed_as_text(postern, report):
    options = ["--expose", b"/run/\x1b[2J\t\xff.sock", "--publish", "8080:3000"]
    assert report("version: 1", *options)["found"]["uninspected"] == [
        r"/run/\x1b[2J\x09\xff.sock",
        "8080:3000",
    ]
    assert r"/run/\x1b[2J" in postern("surface", "version: 1", *options).stdout


def test_the_table_is_aligned(postern):
    lines = postern("surface", POLICY + "limits: {upload: 1GB}").stdout.splitlines()
    head = next(line for line in lines if line.startswith("REACHABLE"))
    rows = [line for line in lines[lines.index(head) + 1 :] if line[:1] != " "]
    assert [row[head.index("UPLOAD") : head.index("RULE")].strip() for row in rows[:5]] == [
        "5MB",
        "1GB shared",
        "1GB shared",
        "1GB shared",
        "1GB shared",
    ]


@pytest.mark.parametrize(
    ("policy", "arguments", "cause"),
    [
        ("version: 1", ["--fail-on", "writes,wirtes"], "not 'wirtes'"),
        ("version: 1", ["--fail-on", ","], "takes writes, "),
        ("version: 1", ["--publish", "http"], "expected PORT"),
        ("alow: []", ["--fail-on", "wide"], "p.yaml:1: unknown key"),
    ],
)
def test_misuse_is_told_apart_from_a_finding(postern, policy, arguments, cause):
    result = postern("surface", policy, *arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr
