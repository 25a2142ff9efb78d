"""`surface` and `check` show the ways round a denial or a restriction, offline."""

import json

import pytest
import test_surface

postern, report = test_surface.postern, test_surface.report


def denials(found):
    return [
        (each["protocols"], each["ports"], [way["rule"] for way in each["bypass"]])
        for each in found["denied"]
    ]


WEB, EVERY = ["tls", "http"], ["1-65535"]
BUT_SSH = [(["tcp"], ["1-21", "23-65535"], []), (WEB, ["22"], ["p.yaml:2"])]


@pytest.mark.parametrize(
    ("rest", "rows"),
    [
        ("allow: [203.0.113.0/24:22]", BUT_SSH),
        ("allow: ['tcp://*.example.com:22']", BUT_SSH),
        ("mode: observe", [(WEB, EVERY, ["mode: observe"])]),
        ("allow: ['udp://203.0.113.10:443']", [(["tcp"], EVERY, ["p.yaml:2"])]),
        ("allow: [www.example.com]", [(["tcp"], EVERY, ["p.yaml:2"])]),
        ("allow: ['*']", [(["tcp"], EVERY, ["p.yaml:2"])]),
        ("allow: ['*', {host: example.org, inspect: true}]", [(["tcp"], EVERY, ["p.yaml:2"])]),
        ("allow: [{host: www.example.com, inspect: true}]", [(["tcp"], EVERY, [])]),
        ("allow: [example.org, 'udp://192.0.2.1:123', 127.0.0.1:22]", [(["tcp"], EVERY, [])]),
    ],
)
def test_a_denied_name_is_shown_with_the_ways_round_it(postern, report, rest, rows):
    policy = "deny: [git.example.com]\n" + rest
    assert denials(report(policy)) == rows
    is_open = any(ways for _, _, ways in rows)
    result = postern("surface", policy, "--fail-on", "bypass")
    assert (result.returncode, "! bypass: " in result.stdout) == (is_open, is_open)
    answers = [postern("check", policy, f"git.example.com:{port}").stdout for port in (22, 443)]
    assert any("bypass: " in answer for answer in answers) == is_open


def test_denying_the_address_too_leaves_no_way_round(postern, report):
    policy = "allow: [203.0.113.10:22]\ndeny: [git.example.com]"
    ssh = "tcp://git.example.com:22"
    assert "bypass: p.yaml:1: what names no host" in postern("check", policy, ssh).stdout
    assert postern("check", policy, ssh, "--address", "203.0.113.10").returncode == 0
    assert "bypass" not in postern("check", policy, ssh, "--address", "203.0.113.11").stdout
    assert report(policy.replace(".com]", ".com, 203.0.113.10]"))["found"]["bypass"] == []


@pytest.mark.parametrize(
    ("other", "inspected", "writes"),
    [
        ("www.example.co.uk", True, False),
        ("'*.example.co.uk'", True, False),
        ("tcp://www.example.co.uk:443", True, False),
        ("tcp://www.example.co.uk:22", False, False),
        ("other.co.uk", False, False),
        ("'*.co.uk'", False, False),
        ("{host: www.example.co.uk, inspect: false}", False, True),
        ("{cidr: 203.0.113.10, inspect: false}", False, True),
        ("203.0.113.10:443", False, True),
        ("203.0.113.10:22", False, False),
        ("udp://203.0.113.10:443", False, True),
    ],
)
def test_a_sibling_is_inspected_or_else_the_restricted_host_takes_writes(
    report, other, inspected, writes
):
    found = report(f"allow:\n- {{host: api.example.co.uk, methods: GET}}\n- {other}")
    api, sibling = found["entries"]
    assert (sibling["inspected"], api["writes"]) == (inspected, writes)
    assert [way["rule"] for way in api["bypass"]] == ["p.yaml:3"] * writes
    assert ("api.example.co.uk" in found["found"]["writes"]) == writes


def test_past_the_limit_of_lookups_every_host_is_a_sibling(report):
    for count, inspected in (128, False), (129, True):
        rules = [{"host": f"{i}.example.com", "methods": ["GET"]} for i in range(count)]
        found = report(json.dumps({"allow": ["example.org", *rules]}))
        assert found["entries"][0]["inspected"] == inspected


def test_a_wildcard_does_not_pass_for_want_of_the_suffix_list(box):
    hide = "mount -t tmpfs none /usr/share/publicsuffix"
    for rule, status in ("*.amazonaws.com", 2), ("example.com", 0):
        command = f"{hide} && postern surface --allow '{rule}' --fail-on public-suffix"
        assert box.run(["unshare", "-m", "sh", "-c", command]).returncode == status
