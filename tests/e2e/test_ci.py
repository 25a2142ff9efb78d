"""For CI: `run --fail-on-denial`, the Markdown summary, and the alert rules."""

import json
import os
import re
import signal
from pathlib import Path
from subprocess import PIPE
from xml.etree import ElementTree

import pytest
import yaml
from evidence import chained, connect, joined

from lab import EVIL4, REPOSITORY, USER, wait_for
from lab.postern import children

ALERTS = REPOSITORY / "k8s/chart/files/alerts.yaml"
GOOD = "curl -fsS https://example.com/"


def rendered(box, markdown):
    """As GitHub renders it, but with raw HTML let through."""
    command = "cmark-gfm --unsafe -e table -e autolink -e strikethrough"
    return ElementTree.fromstring(box.run(command, input=markdown, check=True).stdout)


def cells(table):
    return [["".join(cell.itertext()) for cell in row] for row in table.findall("tbody/tr")]


def summary(box, records):
    arguments = ["log", "-", "--summary", "--format", "markdown"]
    return box.postern(*arguments, input=joined(chained(records)), check=True).stdout


@pytest.mark.parametrize(
    ("script", "status"),
    [
        ("true", 0),
        ("curl http://example.com:81/; true", 0),
        ("curl https://evil.example.net/; true", 1),
        (f"curl http://{EVIL4}/; true", 1),
        (f"bash -c 'echo x >/dev/udp/{EVIL4}/9'; true", 1),
        ("curl https://evil.example.net/; exit 7", 7),
    ],
)
def test_only_a_denial_fails_a_command_that_succeeded(box, script, status):
    rules = ["--allow", "example.com", "--allow", "example.com:81"]
    done = box.postern_run(*rules, "--fail-on-denial", command=f"{GOOD} && {script}")
    assert "hello from example.com" in done.stdout
    assert done.returncode == status, done.stderr
    assert ("--fail-on-denial" in done.stderr) == (status == 1)
    assert not box.witness.packets(EVIL4)


def test_a_lost_worker_does_not_make_a_denial_pass(box):
    script = f"curl https://evil.example.net/; echo denied; read go; {GOOD}"
    options = {"user": USER, "stdin": PIPE, "stdout": PIPE, "stderr": PIPE, "text": True}
    arguments = ["--allow", "example.com", "--fail-on-denial", "--", "sh", "-c", script]
    run = box.popen(["postern", "run", *arguments], **options)
    assert run.stdout.readline() == "denied\n"
    for pid in children(run.pid):
        if Path(f"/proc/{pid}/comm").read_text() == "postern-worker\n":
            os.kill(pid, signal.SIGKILL)
    output, errors = run.communicate("\n", timeout=20)
    assert "hello from example.com" in output
    assert run.returncode == 1
    assert "may have been denied" in errors


def test_the_recipe_fails_the_job_and_writes_the_table(box, project):
    recipe = re.search(r"```sh\n(.*?)```", (REPOSITORY / "docs/ci.md").read_text(), re.DOTALL)[1]
    (project.dir / "ci-policy.yaml").write_text("version: 1\nallow: [example.com]\n")
    (project.dir / "ci.sh").write_text(f"#!/bin/sh\n{GOOD}\ncurl https://evil.example.net/\ntrue\n")
    (project.dir / "ci.sh").chmod(0o755)
    job = f"cd {project.dir}; LOG=~/egress.jsonl SUMMARY=~/summary.md\n{recipe}"
    assert box.run(job, user=USER).returncode == 1
    rows = cells(rendered(box, box.run("cat ~/summary.md", user=USER).stdout))
    assert [row[:2] for row in rows] == [
        ["evil.example.net", "blocked"],
        ["example.com", "reached"],
    ]
    assert not box.witness.packets(EVIL4)


def test_the_table_tells_the_results_apart_and_stays_short(box):
    denial = {"verdict": "deny", "reason": "not-allowed"}
    records = [
        connect("down.example.com"),
        connect("down.example.com", event="close", verdict=None, reason="connect-failed"),
        connect("name.example.com", event="dns"),
        connect("seen.example.com", reason="observed"),
        connect("api.example.com"),
        connect("api.example.com", event="request", verdict="deny", reason="method-not-allowed"),
        *(connect(f"h{number:02}.example.net", **denial) for number in range(25)),
    ]
    rows = cells(rendered(box, summary(box, records)))
    assert [(row[0], row[1], row[5]) for row in rows[19:]] == [
        ("h19.example.net", "blocked", "not-allowed (1)"),
        ("and 5 more", "blocked", ""),
        ("api.example.com", "partly blocked", "method-not-allowed (1)"),
        ("seen.example.com", "reached", "observed (1)"),
        ("down.example.com", "failed", "connect-failed (1)"),
        ("name.example.com", "looked up", ""),
    ]
    assert summary(box, []) == "Nothing was reached, and nothing was blocked.\n"


def test_workload_text_stays_text_in_the_table(box):
    names = [
        "`![x](https://example.net/)`",
        "a|b\n|c|",
        "a\\|b\\",
        "<img src=x>",
        "www.example.net",
    ]
    records = [connect(name, verdict="deny", reason=name) for name in names]
    table = rendered(box, summary(box, records))
    assert [row[1] for row in cells(table)] == ["blocked"] * len(names)
    tags = {"table", "thead", "tbody", "tr", "th", "td", "code", "strong"}
    assert {element.tag for element in table.iter()} == tags


@pytest.mark.parametrize("options", ["--format markdown", "--summary --format html"])
def test_a_format_that_cannot_be_given_is_refused(box, options):
    done = box.postern("log", "-", *options.split(), input="")
    assert done.returncode == 2
    assert "--format" in done.stderr


def test_the_alerts_fire_on_what_a_real_daemon_reports(box):
    inside = box.daemon("--allow", "example.com", "--metrics", "127.0.0.1:9400")

    def scrape():
        page = inside.run("curl -fsS http://127.0.0.1:9400/metrics", check=True).stdout
        return dict(line.rsplit(" ", 1) for line in page.splitlines() if line[0] != "#")

    inside.run(GOOD, check=True)
    calm = scrape()
    inside.run("curl https://evil.example.net/")
    box.run("nft flush table inet postern_guard", check=True)
    inside.audit.wait(event="tamper")
    box.postern("kill", "--state-dir", inside.state_dir, check=True)

    def shows_all():
        page = scrape()
        [tampers] = (count for name, count in page.items() if '"tamper"' in name)
        counts = tampers, page["postern_denials_total"], page["postern_sandboxes_killed"]
        return "0" not in counts and page

    troubled = wait_for(shows_all, "a denial, the tampering and the kill")
    ill = {
        'up{job="postern"}': "0x20",
        "postern_audit_writable": "0x20",
        "postern_worker_start_time_seconds": "1+60x20",
        "postern_connections": "95x20",
        "postern_connections_max": "100x20",
        "postern_denials_total": "0+100x20",
    }
    assert set(ill) - set(calm) == {'up{job="postern"}'}

    def case(series, *alerts):
        expected = [{"labels": f'{{alertname="Postern{name}"}}', "value": 1} for name in alerts]
        firing = 'count by (alertname) (ALERTS{alertstate="firing"})'
        return {
            "interval": "1m",
            "input_series": [{"series": name, "values": each} for name, each in series.items()],
            "promql_expr_test": [{"expr": firing, "eval_time": "15m", "exp_samples": expected}],
        }

    change = {name: f"{calm.get(name, '_')} " * 12 + f"{now}x8" for name, now in troubled.items()}
    health = ["Down", "AuditLogFailing", "WorkerRestarting", "NearlyFull", "DenialFlood", "Denials"]
    cases = [
        case({name: f"{value}x20" for name, value in calm.items()}),
        case(change, "Denials", "Killed", "Tampering"),
        case(ill, *health),
    ]
    (box.dir / "cases.yaml").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": cases}))
    done = box.run(f"promtool check rules {ALERTS} && promtool test rules {box.dir}/cases.yaml")
    assert done.returncode == 0, done.stdout + done.stderr
    for rule in yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]:
        assert f"`{rule['alert']}`" in (REPOSITORY / "docs/metrics.md").read_text()
