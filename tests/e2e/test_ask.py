"""`--ask`: a host that no rule covers waits for a person, and is not even looked up until then."""

import json
import subprocess
from pathlib import Path

import pytest
from controlling import Prompt, ask, held, operate, policy, reaches
from guests import Guest

from lab import DNS4, EVIL4, MIRROR4, PATIENCE_S, PRIVATE4, USER, WEB4, Squid, wait_for

NEW = "mirror.example.com"


def fetch(inside, url=f"https://{NEW}/", *options):
    return inside.popen(["curl", "-sS", *options, url], stdout=subprocess.PIPE)


def output(client):
    return client.communicate(timeout=PATIENCE_S)[0]


def assert_unheard(lab, box, host=NEW, address=MIRROR4):
    assert not [name for _, name in lab.dns.queries() if host in name]
    assert not box.witness.packets(address)


@pytest.mark.parametrize(("scheme", "port"), [("https", 443), ("http", 80), ("https", 8443)])
def test_an_approval_lets_a_host_out_once(lab, box, guard, scheme, port):
    inside = guard("--ask", "--allow", "example.com")
    assert reaches(inside, "example.com")
    client = fetch(inside, f"{scheme}://{NEW}:{port}/")
    [question] = held(box, inside)
    assert (question["kind"], question["host"], question["port"]) == ("host", NEW, port)
    assert_unheard(lab, box)
    assert operate(box, inside, "approve", question["id"], check=True).stdout.endswith("once.\n")
    assert f"hello from {NEW}" in output(client)
    inside.audit.wait(event="connect", verdict="allow", reason="approved", approval=question["id"])

    box.witness.clear()
    client = fetch(inside, f"{scheme}://{NEW}:{port}/")
    [again] = held(box, inside)
    assert again["id"] != question["id"]
    operate(box, inside, "reject", again["id"], check=True)
    assert "hello" not in output(client)
    inside.audit.wait(verdict="deny", reason="not-approved", host=NEW)
    assert not box.witness.packets(MIRROR4, syn=True)


def test_an_approval_for_a_while_is_a_grant(box, guard):
    inside = guard(policy="mode: ask")
    clients = [fetch(inside) for _ in range(3)]
    wait_for(lambda: held(box, inside)[0]["connections"] == 3, "three connections")
    answer = ask(box, inside, "approve", held(box, inside)[0]["id"], "--for", "1h")
    assert answer["grant"] == f"{NEW}:443"
    assert all("hello" in output(client) for client in clients)
    assert reaches(inside, NEW)
    [grant] = ask(box, inside, "status")["grants"]
    assert grant["rule"] == answer["grant"] and 3500 < grant["seconds_left"] <= 3600

    box.witness.clear()
    other_port = fetch(inside, f"http://{NEW}/")
    operate(box, inside, "approve", held(box, inside)[0]["id"], "--for", "1h", check=True)
    assert "hello" in output(other_port)
    operate(box, inside, "allow", grant["rule"], "--for", "1s", check=True)
    wait_for(lambda: len(ask(box, inside, "status")["grants"]) == 1, "both grants of it to end")
    assert not reaches(inside, NEW, "-m1")
    assert not box.witness.packets(MIRROR4, port=443, syn=True)


def test_a_question_outlasts_an_impatient_client(box, guard):
    inside = guard("--ask")
    client = fetch(inside)
    [question] = held(box, inside)
    client.kill()
    client.wait()
    operate(box, inside, "approve", question["id"], "--for", "run", check=True)
    assert reaches(inside, NEW)


def test_a_grant_releases_what_waits_and_a_kill_cuts_it(lab, box, guard):
    inside = guard("--ask")
    granted, other = fetch(inside), fetch(inside, "https://evil.example.net/")
    held(box, inside, 2)
    operate(box, inside, "allow", NEW, "--for", "1h", check=True)
    assert "hello" in output(granted)
    assert held(box, inside)[0]["host"] == "evil.example.net"
    operate(box, inside, "kill", check=True)
    assert output(other) == "" and ask(box, inside, "approvals") == []
    assert_unheard(lab, box, "evil", EVIL4)


def test_no_answer_in_time_denies_it_with_advice(lab, box, guard):
    inside = guard("--ask", "--approval-timeout", "200ms")
    refusal = output(fetch(inside, f"http://{NEW}/"))
    assert "not-approved" in refusal and f"--allow {NEW}" in refusal
    assert_unheard(lab, box)


def test_never_is_not_asked_again(lab, box, guard):
    inside = guard("--ask")
    client = fetch(inside)
    operate(box, inside, "reject", held(box, inside)[0]["id"], "--for", "run", check=True)
    assert output(client) == "" and not reaches(inside, NEW)
    assert ask(box, inside, "approvals") == []
    assert_unheard(lab, box)


def test_a_denied_name_or_a_guarded_address_is_never_asked_about(lab, box, guard):
    rules = policy({"host": "git.example.com", "methods": ["GET"]}, deny=["evil.example.net"])
    inside = guard("--ask", policy=rules)
    for target in "evil.example.net", PRIVATE4, EVIL4, "git.example.com:8443", "db.internal", "db":
        assert inside.run(["curl", "-sk", "-m5", f"https://{target}/"]).returncode in (6, 35, 60)
    assert not inside.audit.records(action="held")
    assert_unheard(lab, box, "evil", EVIL4)

    client = fetch(inside, "https://internal.example.com/")
    operate(box, inside, "approve", held(box, inside)[0]["id"], check=True)
    assert "hello" not in output(client)
    inside.audit.wait(reason="address-not-allowed", host="internal.example.com")
    assert not box.witness.packets(PRIVATE4)


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_an_approval_is_for_that_name_alone(lab, box, guard, scheme):
    inside = guard("--ask")
    client = fetch(inside, f"{scheme}://evil.example.net/", "--connect-to", f"::{NEW}:")
    operate(box, inside, "approve", held(box, inside)[0]["id"], check=True)
    assert "hello" not in output(client)
    inside.audit.wait(verdict="deny", host="evil.example.net")
    assert not box.witness.packets(MIRROR4) and not box.witness.packets(EVIL4)


@pytest.mark.parametrize("rules", [[], ["--allow", "git.example.com"]], ids=["new", "other-port"])
def test_ssh_is_asked_about_and_the_summary_has_its_rule(lab, box, rules):
    run = box.sandbox("--ask", *rules)
    client = run.popen(["git", "ls-remote", lab.git.SSH], stdout=subprocess.PIPE)
    [question] = held(box, run)
    assert not box.witness.packets(WEB4)
    operate(box, run, "approve", question["id"], check=True)
    assert "refs/heads/main" in output(client)
    fetch(run)
    held(box, run)
    run.stop()
    assert "to keep what you approved:\n    --allow tcp://git.example.com:22\n" in run.stderr()
    assert f"denied {NEW}:443 (1 time, not-approved)" in run.stderr()
    assert f"    --allow {NEW}\n" in run.stderr()


def test_a_search_list_still_leads_to_the_name_that_was_meant(box, guard):
    Path("/etc/resolv.conf").write_text(
        f"nameserver {DNS4}\nsearch svc.example.org example.com\noptions ndots:5\n"
    )
    inside = guard("--ask", "--allow", "example.com", "--allow", "www.example.com")
    assert reaches(inside, "example.com") and reaches(inside, "www", "-k")
    fetch(inside)
    assert held(box, inside)[0]["host"] == NEW


def test_at_most_32_hosts_wait(box):
    inside = box.daemon("--ask")
    for number in range(32):
        inside.connect(f"{number}.wild.example.com", 443)
    held(box, inside, 32)
    assert not reaches(inside, NEW)
    inside.audit.wait(reason="not-approved", host=NEW)


def test_a_guest_is_asked_about_by_itself(box):
    daemon = box.daemon("--interface", "tap*", "--ask")
    one, two = Guest(box, 1), Guest(box, 2)
    wait_for(lambda: len(ask(box, daemon, "status")["sandboxes"]) == 2, "the guests")
    clients = fetch(one), fetch(two)
    questions = {each["sandbox"]: each["id"] for each in held(box, daemon, 2)}
    operate(box, daemon, "approve", questions["tap1"], "--for", "1h", check=True)
    assert "hello" in output(clients[0])
    assert [each["id"] for each in held(box, daemon)] == [questions["tap2"]]


def test_a_client_of_the_company_proxy_is_asked_about_too(box):
    squid = Squid(box)
    inside = box.daemon("--ask", "--proxy", squid.url)
    client = fetch(inside, f"https://{NEW}/", "--proxy", squid.url)
    operate(box, inside, "approve", held(box, inside)[0]["id"], check=True)
    assert "hello" in output(client)
    denials = output(fetch(inside, "http://postern.internal/denials", "--proxy", squid.url))
    assert json.loads(denials) == []


@pytest.mark.parametrize(
    ("key", "said", "then"),
    [
        ("y", "Approved .*, once", "hello\nasked"),
        ("h", "Approved .*, for 1h", "hello\nhello"),
        ("r", "Approved .*, until postern exits", "hello\nhello"),
        ("n", "Rejected .*, until postern exits", "refused\nrefused"),
    ],
)
def test_the_prompt_waits_for_a_run_and_offers_four_answers(box, key, said, then):
    prompt = Prompt(box)
    twice = (
        f"for limit in 20 {2 if key == 'y' else 20}; do curl -sfo /dev/null -m$limit https://{NEW}/;"
        " case $? in 0) echo hello;; 28) echo asked;; *) echo refused;; esac; sleep 0.5; done"
    )
    command = ["postern", "run", "--ask", "--", "sh", "-c", twice]
    run = box.popen(command, user=USER, stdout=subprocess.PIPE)
    number = prompt.expect(rf"\a.*{NEW}:443.*program +/usr/bin/curl.*'y (\d+)' once.*never")[1]
    prompt.type(f"{key} {number}\n")
    prompt.expect(said)
    assert output(run).strip() == then


def test_check_and_surface_say_that_the_mode_asks(box):
    (box.dir / "p.yaml").write_text("mode: ask")
    assert "a person may approve it" in box.postern("check", "--policy", "p.yaml", NEW).stdout
    assert "a person approves" in box.postern("surface", "--policy", "p.yaml").stdout
    assert "does not go with" in box.postern("run", "--ask", "--observe", "true").stderr
