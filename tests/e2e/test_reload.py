"""reload, SIGHUP, --watch, grants, and the announcement of wide policies."""

import contextlib
import os
import signal
import time

import pytest
from controlling import CUT, KEPT, Download, ask, operate, policy, reaches
from guests import Guest
from probes import udp

from lab import SPARE4, USER, WEB4, wait_for
from lab.netns import scratch

FAR = SPARE4[7]
READ_ONLY = {"methods": ["GET"]}


def test_a_reload_is_logged_with_its_changes_and_its_author(box, guard):
    inside = guard(policy=policy(CUT, "git.example.com"))
    old = ask(box, inside, "status")["policy"]
    inside.policy.write_text(policy("git.example.com", *(f"h{n}.example.org" for n in range(40))))
    report = ask(box, inside, "reload")
    record = inside.audit.wait(action="reload")
    assert (record["old"], record["new"]) == (old, ask(box, inside, "status")["policy"])
    assert (record["uid"], record["user"], record["policy"]) == (0, "root", record["new"])
    assert record["pid"] > 0
    (removed,) = record["removed"]
    assert removed.startswith(f"allow {CUT}:") and f"{inside.policy}:1" in removed
    assert (len(record["added"]), record["added_count"]) == (32, 40)
    assert report["added"] == record["added"]
    assert operate(box, inside, "reload").stdout == f"The policy is still {record['new'][:12]}.\n"


@pytest.mark.parametrize(
    ("text", "cause"), [("version: 1\nalow: ['*']\n", ":2: unknown key"), ("", ":")]
)
def test_a_bad_policy_leaves_the_old_one_and_says_why_until_it_is_fixed(box, guard, text, cause):
    inside = guard(policy=policy(CUT))
    inside.policy.write_text(text)
    done = operate(box, inside, "reload")
    assert done.returncode == 2 and f"{inside.policy}{cause}" in done.stderr
    assert cause in inside.audit.wait(action="reload-failed", uid=0)["detail"]
    assert f"{inside.policy}{cause}" in operate(box, inside, "status", check=True).stdout
    assert reaches(inside, CUT) and not reaches(inside, KEPT)
    inside.policy.write_text(policy(KEPT))
    ask(box, inside, "reload")
    assert ask(box, inside, "status")["reload_error"] is None
    assert reaches(inside, KEPT) and not reaches(inside, CUT)


def test_sighup_reloads_a_daemon_which_can_begin_to_inspect(lab, box):
    daemon = box.daemon(policy=policy(CUT))
    daemon.policy.write_text("version: 2\n")
    daemon.process.send_signal(signal.SIGHUP)
    daemon.audit.wait(action="reload-failed", by="SIGHUP")
    assert f"the old policy stays in force: {daemon.policy}:1" in daemon.stderr()
    secret = daemon.policy.with_name("token")
    secret.write_text("sesame")
    credential = {"host": CUT, "header": "Authorization", "file": str(secret)}
    daemon.policy.write_text(policy(CUT, credentials=[credential]))
    daemon.process.send_signal(signal.SIGHUP)
    daemon.audit.wait(action="reload", by="SIGHUP")
    ask(box, daemon, "status")
    assert reaches(daemon, CUT)
    lab.web.log.wait(authorization="sesame")


@pytest.mark.parametrize("fault", ["rule", "credential"])
def test_a_bad_file_in_a_policy_dir_holds_back_only_its_own_guest(box, fault):
    one, two, directory = Guest(box, 1), Guest(box, 2), scratch("policies-")
    for name in "tap1.yaml", "tap2.yaml":
        (directory / name).write_text(policy(CUT))
    daemon = box.daemon("--interface", "tap*", "--policy-dir", directory, policy=policy(KEPT))
    lacking = policy(KEPT, credentials=[{"host": KEPT, "file": "missing"}])
    (directory / "tap1.yaml").write_text(policy(CUT, mode="closed"))
    (directory / "tap2.yaml").write_text(policy("a b") if fault == "rule" else lacking)
    done = operate(box, daemon, "reload")
    assert (done.returncode, "tap2.yaml:1" in done.stderr) == (2, True)
    assert "tap2.yaml:1" in operate(box, daemon, "status").stdout
    assert [reaches(one, CUT), reaches(two, CUT), reaches(two, KEPT)] == [False, True, False]

    (directory / "tap1.yaml").unlink()
    (directory / "tap2.yaml").write_text(policy("git.example.com"))
    assert {each["name"] for each in ask(box, daemon, "reload")["sandboxes"]} == {"tap1", "tap2"}
    assert reaches(one, KEPT) and reaches(two, "git.example.com")
    assert not reaches(one, CUT) and not reaches(two, KEPT)


def project(directory, files):
    """Updates a directory as the kubelet does a ConfigMap's."""
    data = directory / f"..{time.monotonic_ns()}"
    data.mkdir()
    for name, text in files.items():
        (data / name).write_text(text)
    (directory / "..data_tmp").symlink_to(data.name)
    (directory / "..data_tmp").rename(directory / "..data")
    for name in files:
        with contextlib.suppress(FileExistsError):
            (directory / name).symlink_to(f"..data/{name}")


def test_watch_follows_a_configmap_and_mode_closed_cuts_everything(lab, box):
    directory = scratch("configmap-")
    main = policy(include=["./team.yaml"])
    project(directory, {"policy.yaml": main, "team.yaml": policy(CUT)})
    daemon = box.daemon("--watch", "--policy", directory / "policy.yaml")
    project(directory, {"policy.yaml": main, "team.yaml": policy(KEPT)})
    daemon.audit.wait(action="reload", by="watch")
    ask(box, daemon, "status")
    assert not reaches(daemon, CUT)
    download = Download(lab, daemon, KEPT)
    project(directory, {"policy.yaml": policy(KEPT, mode="closed")})
    assert "mode closed" in daemon.audit.wait_many(2, action="reload")[1]["added"]
    assert ask(box, daemon, "status")["connections"] == 0
    download.assert_cut()
    assert not reaches(daemon, KEPT)
    daemon.audit.wait(event="dns", reason="killed")


def test_watch_waits_for_the_writer_and_sees_a_new_file_in_the_directory(box):
    directory = scratch("policies-")
    daemon = box.daemon("--watch", "--policy-dir", directory, policy=policy(KEPT))
    with (directory / "all.yaml").open("w") as file:
        print("version: 1\nallow: ['*.example.com']", file=file, flush=True)
        until = time.monotonic() + 3
        while time.monotonic() < until:
            assert not reaches(daemon, "www.example.com")
        print("deny: [www.example.com]", file=file)
    assert daemon.audit.wait(action="reload", sandbox="all")["added_count"] == 2
    wait_for(lambda: reaches(daemon, "git.example.com"), "the new policy")
    assert not reaches(daemon, "www.example.com")


def test_watch_reports_a_missing_include_once_and_takes_it_when_it_comes(box):
    daemon = box.daemon("--watch", policy=policy())
    daemon.policy.write_text(policy(include=["./late.yaml"]))
    assert "late.yaml" in daemon.audit.wait(action="reload-failed")["detail"]
    daemon.policy.with_name("late.yaml").write_text(policy(CUT))
    wait_for(lambda: reaches(daemon, CUT), "the include")
    assert len(daemon.audit.records(action="reload-failed")) == 1


@pytest.mark.parametrize(
    ("wider", "cause"),
    [
        (policy(f"udp://{FAR}:5000-5001"), "UDP rules cannot be widened"),
        (policy(f"udp://{FAR}/32:5000", mode="observe"), "UDP rules cannot be widened"),
        (policy("udp://198.51.100.0/24:53000"), "UDP rules cannot be widened"),
        (policy(CUT, credentials=[{"host": CUT, "header": "Key", "env": "HOME"}]), "not hidden"),
    ],
    ids=["udp", "observe", "undenied", "credential"],
)
def test_a_run_refuses_a_policy_that_needs_another_sandbox(box, wider, cause):
    allowed = CUT, f"udp://{FAR}:5000", "udp://198.51.100.0/24:53000", "127.0.0.1:8000"
    run = box.sandbox(policy=policy(*allowed, deny=[f"udp://{FAR}:53000"]))
    ask(box, run, "reload", user=USER)
    run.policy.write_text(wider)
    done = operate(box, run, "reload", user=USER)
    assert done.returncode == 2 and cause in done.stderr
    assert reaches(run, CUT) and not reaches(run, KEPT)


@pytest.mark.parametrize("place", ["writable", "state", "elsewhere"])
def test_a_run_reads_a_replaced_policy_only_where_its_command_cannot_write(box, place):
    top = scratch("run-")
    top.chmod(0o755)
    state = top / "state"
    state.mkdir(mode=0o700)
    path = (state if place == "state" else top) / "policy.yaml"
    path.write_text(policy(CUT))
    box.run(["chown", "-R", USER, top], check=True)
    flags = ["--write", top] if place != "elsewhere" else []
    run = box.sandbox("--policy", path, "--state-dir", state, *flags)
    path.with_name("draft").write_text(policy(KEPT))
    os.replace(path.with_name("draft"), path)
    done = operate(box, run, "reload")
    refused = place == "writable"
    assert (done.returncode, "postern accept" in done.stderr) == (2 * refused, refused), done.stderr
    assert reaches(run, KEPT) != refused


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (policy("*"), "allows any name"),
        (policy("0.0.0.0/0:443"), "allows any address"),
        (policy("[2000::/3]:443"), "allows much of the internet"),
        (policy(mode="observe"), "observe mode"),
    ],
)
def test_a_wide_policy_is_announced(box, guard, text, cause):
    inside = guard(policy=text)
    assert cause in inside.stderr() and cause in inside.audit.wait(action="wide")["detail"]
    assert cause in operate(box, inside, "status").stdout
    assert cause in ask(box, inside, "status")["sandboxes"][0]["wide"]
    assert cause in operate(box, inside, "reload").stderr
    inside.policy.write_text(policy(CUT, deny=["*"]))
    assert ask(box, inside, "reload")["warnings"] == []
    assert ask(box, inside, "status")["wide"] is None
    assert len(inside.audit.records(action="wide")) == 2


def test_a_grant_outlives_a_reload_and_cuts_its_connections_when_it_expires(lab, box, guard):
    inside = guard(policy=policy(KEPT))
    assert not reaches(inside, CUT)
    ask(box, inside, "allow", CUT, "--for", "10m")
    cut, kept = Download(lab, inside, CUT), Download(lab, inside, KEPT)
    inside.audit.wait(event="connect", host=CUT, rule=f"grant {CUT}")
    ask(box, inside, "reload")
    status = ask(box, inside, "status")
    (grant,) = status["grants"]
    assert (status["connections"], grant["rule"], grant["suspended"]) == (2, CUT, [])
    assert 500 < grant["seconds_left"] <= 600
    assert f"grant      {CUT} to every sandbox" in operate(box, inside, "status").stdout
    inside.audit.wait(action="grant", grant=CUT, user="root")

    ask(box, inside, "allow", CUT, "--for", "1s")
    inside.audit.wait(action="grant-expired", grant=CUT)
    assert ask(box, inside, "status")["grants"] == []
    cut.assert_cut()
    kept.assert_whole()
    assert not reaches(inside, CUT)


def test_a_grant_only_adds(box):
    restricted = {"host": "*.example.com", **READ_ONLY}
    limited = {"host": "example.org", "limits": {"upload": "1MB"}}
    team = scratch("team-") / "team.yaml"
    team.write_text(policy(limited))
    daemon = box.daemon(policy=policy(restricted, "*.example.net", include=[str(team)], deny=[CUT]))
    for arguments, cause in [
        (["www.example.com", "--for", "1m"], "would lift the restrictions"),
        (["*.wild.example.com", "--for", "1m"], "would lift the restrictions"),
        (["example.org", "--for", "1m"], "would lift the restrictions"),
        (["a.example.net:8443", "--for", "1m"], "would take the place"),
        (["a b", "--for", "1m"], "grant a b"),
        (["example.edu"], "--for 10m"),
        (["example.edu", "--for", "soon"], "--for"),
        (["example.edu", "--for", "31d"], "30 days"),
    ]:
        done = operate(box, daemon, "allow", *arguments)
        assert done.returncode == 2 and cause in done.stderr, arguments
    assert ask(box, daemon, "status")["grants"] == []
    ask(box, daemon, "allow", CUT, "--for", "1m")
    assert not reaches(daemon, CUT) and reaches(daemon, "www.example.com")


def test_a_grant_is_suspended_while_it_would_lift_a_later_restriction(box):
    daemon, host = box.daemon(policy=policy()), "www.example.com"
    ask(box, daemon, "allow", host, "--for", "1h")
    assert reaches(daemon, host, "-XPOST")
    daemon.policy.write_text(policy({"host": "*.example.com", **READ_ONLY}))
    ask(box, daemon, "reload")
    assert ask(box, daemon, "status")["grants"][0]["suspended"] == ["all"]
    assert reaches(daemon, host) and not reaches(daemon, host, "-XPOST")


def test_a_grant_of_udp_works_in_a_daemon_and_is_refused_in_a_run(box):
    grant = "allow", f"udp://{FAR}:5000", "--for", "1m"
    run = box.sandbox()
    assert "UDP rules cannot be widened" in operate(box, run, *grant).stderr
    server, daemon = udp(box.internet, FAR, 5000), box.daemon()
    ask(box, daemon, *grant)
    udp(daemon, FAR).sendto(b"granted", (FAR, 5000))
    assert server.recv(9) == b"granted"


def test_a_grant_for_one_guest_is_not_anothers(box):
    one, two = Guest(box, 1), Guest(box, 2)
    daemon = box.daemon("--interface", "tap*")
    ask(box, daemon, "allow", CUT, "--for", "1m", "--sandbox", "tap1")
    assert not reaches(two, CUT) and not box.witness.packets(WEB4)
    assert reaches(one, CUT)
    assert "wide" in ask(box, daemon, "allow", "*", "--for", "1m")["warnings"][0]
    assert reaches(two, KEPT)
