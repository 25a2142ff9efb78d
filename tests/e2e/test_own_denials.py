"""http://postern.internal/denials tells a sandbox what it was denied, and nothing else."""

import json

import pytest
from controlling import ask, operate, policy, reaches
from guests import Guest

from lab import EVIL4, OTHER_USER, wait_for

URL = "http://postern.internal/denials"


def denials(inside, *options, **more):
    return json.loads(inside.run(["curl", "-fsS", *options, URL], check=True, **more).stdout)


@pytest.mark.parametrize("family", ["-4", "-6"])
def test_it_tells_policy_from_outage(lab, box, guard, family):
    rules = policy({"host": "example.com", "methods": ["GET"]}, "mirror.example.com:81")
    inside = guard(policy=rules)
    assert denials(inside, family) == []
    inside.run("curl https://evil.example.net/; curl -d x 'https://example.com/a?secret'")
    inside.run(f"curl http://mirror.example.com:81/; curl -k https://{EVIL4}/")
    address, outage, post, lookup = denials(inside, family)
    assert (lookup["host"], lookup["reason"]) == ("evil.example.net", "not-allowed")
    assert (lookup["remedy"], lookup["count"]) == ("--allow evil.example.net", 2)
    assert (post["method"], post["path"], post["reason"]) == ("POST", "/a", "method-not-allowed")
    assert (address["address"], address["remedy"]) == (EVIL4, f"--allow {EVIL4}:443")
    assert (outage["reason"], outage["by_policy"]) == ("connect-failed", False)
    assert lookup["by_policy"]
    assert not [name for _, name in lab.dns.queries() if "postern" in name]


@pytest.mark.parametrize("rules", [["--allow", "0.0.0.0/0:80"], ["--observe"], ["--ask"]])
def test_no_policy_sends_it_elsewhere(box, guard, rules):
    inside = guard(*rules)
    assert denials(inside) == []
    assert not box.witness.packets("198.19.255.254")


def test_it_says_when_the_sandbox_is_killed_and_changes_nothing(box, guard):
    inside = guard("--allow", "example.com")
    operate(box, inside, "kill", check=True)
    status = ["curl", "-so/dev/null", "-w%{http_code}"]
    assert inside.run([*status, "-dx", URL]).stdout == "405"
    assert inside.run([*status, "http://postern.internal/resume"]).stdout == "404"
    assert not reaches(inside, "example.com")
    assert denials(inside)[0]["reason"] == "killed"


def test_it_is_no_denial_itself(box):
    assert box.postern_run("--fail-on-denial", command=["curl", "-f", URL]).returncode == 0


def test_it_keeps_the_latest_and_they_stay_text(box):
    inside = box.daemon(policy=policy({"host": "example.com", "paths": ["/"]}))
    inside.run(["curl", "http://example.com/[1-40]"])
    inside.run(["curl", "--request-target", '/\x9b"<b>', "http://example.com/"])
    latest = denials(inside)
    assert [each["path"] for each in latest[:2]] == [r'/\xc2\x9b"<b>', "/40"]
    assert len(latest) == 32


def test_a_guest_or_a_user_sees_only_its_own(box):
    daemon = box.daemon("--all", "--interface", "tap*")
    one, two = Guest(box, 1), Guest(box, 2)
    wait_for(lambda: len(ask(box, daemon, "status")["sandboxes"]) == 3, "the guests")
    one.run("curl https://one.example.net/")
    daemon.run("curl https://local.example.net/")
    assert [each["host"] for each in denials(one)] == ["one.example.net"]
    assert [each["host"] for each in denials(daemon)] == ["local.example.net"]
    assert denials(two) == denials(daemon, user=OTHER_USER) == []
