"""What a release read or wrote still opens whole. tests/fixtures/README.md describes the files."""

import json
import shutil
import time
from pathlib import Path

import pytest
from controlling import ask, reaches
from evidence import verify

from lab import REPOSITORY, WEB4

FIXTURES = REPOSITORY / "tests/fixtures/4862b04"
POLICY_HASH = "662f1a1c40570ea369c3ff0151a97701aea14254b888dbb805204e36364e5095"
HEAD, RECORDS = "aa3010292c9acbf5bdd4d112537a64ab642ab2083b425287fc657b01a483d1e3", 42
EVENTS = {"connect", "request", "close", "dns", "packet", "policy", "control", "tamper"}
RATE_ENDS = 2113800000  # Shortly before the ledger's period of 3,650 days does.


@pytest.fixture(autouse=True)
def _files(box):
    shutil.copytree(FIXTURES, box.dir, dirs_exist_ok=True)
    (box.dir / "state").chmod(0o700)
    secret = Path("/run/secrets/api")
    secret.parent.mkdir(exist_ok=True)
    secret.write_text("dummy\n")
    yield
    shutil.rmtree(secret.parent)


def start(box, log="audit.jsonl"):
    files = "--policy", "policy.yaml", "--state-dir", box.dir / "state", "--audit", box.dir / log
    return box.daemon(*files, env={"GIT_TOKEN": "dummy"})


def test_the_policy_keeps_its_hash(box):
    assert POLICY_HASH in box.postern("check", "--policy", "policy.yaml", check=True).stdout
    assert ask(box, start(box), "status")["policy"] == POLICY_HASH


def test_the_plan_is_taken(box):
    done = box.postern("verify", "--plan", "plan.yaml", "--json", "--", "false")
    report = json.loads(done.stdout)
    assert (done.returncode, report["plan"]["open"]) == (1, ["root"])
    assert [row["check"] for row in report["rows"]] == ["probe"]


def test_the_log_is_read(box):
    assert verify(box, "audit.jsonl")["head"] == HEAD
    shown = box.postern("log", "--json", "audit.jsonl", check=True).stdout.splitlines()
    written = (FIXTURES / "audit.jsonl").read_text().splitlines()
    assert list(map(json.loads, shown)) == list(map(json.loads, written))
    assert {json.loads(line)["event"] for line in shown} == EVENTS
    learned = json.loads(box.postern("learn", "--json", "audit.jsonl", check=True).stdout)
    assert (learned["records"], learned["gaps"]) == (RECORDS, [])
    assert "udp://198.51.100.8:123" in learned["policy"]["allow"]


@pytest.mark.parametrize("logs", [["audit.jsonl"], ["audit.jsonl", "rotated.jsonl"]])
def test_the_chain_goes_on(box, logs):
    start(box, logs[-1]).stop()
    report = verify(box, *logs, "--head", HEAD)
    assert report["ok"] and report["records"] > RECORDS and not report["mid_chain"]


@pytest.mark.parametrize("other_kill", ["killed", "killed-all@0"])
def test_each_kind_of_kill_holds(box, other_kill):
    (box.dir / "state" / other_kill).unlink()
    daemon = start(box)
    assert not reaches(daemon, "example.com", "--resolve", f"example.com:443:{WEB4}")
    assert not box.witness.packets(WEB4)
    ask(box, daemon, "resume")
    assert reaches(daemon, "example.com")


def test_the_ca_is_the_same(box):
    daemon = start(box)
    ask(box, daemon, "resume")
    assert daemon.ca.read_text() == (FIXTURES / "state/ca.pem").read_text()
    assert reaches(daemon, "example.com", "--cacert", daemon.ca, "--capath", box.dir)


def test_what_was_spent_stays_spent(lab, box):
    daemon = start(box)
    ask(box, daemon, "resume")
    budgets = {each["rule"]: each for each in ask(box, daemon, "budgets")}
    mirror = budgets["policy.yaml:13"]
    assert (budgets[None]["upload"]["spent"], mirror["upload"]["spent"]) == (3433, 1654)
    assert mirror["requests"]["spent"] == 1 or time.time() > RATE_ENDS
    assert budgets["policy.yaml:12"]["duration_ms"]["spent"] >= 1000

    assert not reaches(daemon, "v4.example.com")
    assert not reaches(daemon, "mirror.example.com", "-d", "x" * 400)
    assert reaches(daemon, "mirror.example.com")
    lab.web.log.wait(method="GET")
    assert [(r["method"], r["host"]) for r in lab.web.log.records()] == [
        ("GET", "mirror.example.com")
    ]
