"""A credential from a `command`, which runs outside the sandbox."""

import json
import shutil
import time

import pytest
from controlling import ask
from inspecting import H1, H2, arrivals, curl

from lab import PATIENCE_S, USER, wait_for
from lab.seal import PATH
from lab.topology import UIDS

pytestmark = pytest.mark.usefixtures("app")

UNAVAILABLE = (502, "credential-unavailable")


def with_command(*command, **more):
    credential = {"host": H1, "prefix": "Bearer", "command": command, **more}
    return json.dumps({"allow": [H1, {"host": H2, "inspect": True}], "credentials": [credential]})


@pytest.fixture
def shared(box):
    box.dir.chmod(0o777)
    return box.dir


def token(inside, app):
    """As the origin saw it."""
    assert curl(inside, "1.1", f"https://{H1}/").status == 200
    return app.log.records()[-1]["authorization"].removeprefix("Bearer ")


def test_it_runs_once_and_only_its_own_requests_wait(guard, app, shared):
    script = f"echo run >>{shared}/runs; until [ -e {shared}/go ]; do sleep 0.05; done"
    inside = guard(policy=with_command("sh", "-c", f"{script}; echo SECRET-$((6*7))-TOKEN"))
    waiting = inside.spawn(curl, inside, "2", f"https://{H1}/")
    assert curl(inside, "2", f"https://{H2}/other").status == 200
    assert arrivals(app.log) == [("GET", "/other")]
    (shared / "go").touch()
    assert "SECRET-42" not in waiting.result(PATIENCE_S).body
    assert [token(inside, app) for _ in range(3)] == ["SECRET-42-TOKEN"] * 3
    assert (shared / "runs").read_text() == "run\n"
    assert "SECRET-42" not in "".join(inside.audit.lines()) + inside.stderr()


@pytest.mark.parametrize(
    ("output", "more"),
    [("token-%s", {"refresh": "1s"}), ('{"access_token": "token-%s", "expires_in": 3}', {})],
)
def test_it_is_renewed_with_no_gap(box, app, shared, output, more):
    script = f"echo >>{shared}/runs; printf '{output}' $(wc -l <{shared}/runs)"
    inside = box.daemon(policy=with_command("sh", "-c", script, **more))
    wait_for(lambda: token(inside, app) != "token-1", "a second token")


@pytest.mark.parametrize("form", ["%s", '"%FT%T%:z"', '"%FT%T.5%z"'])
def test_an_expiry_is_read_in_any_zone(box, app, shared, form):
    expiry = f"$(TZ=XXX+8 date -d '4 seconds' '+{form}')"
    script = f"""printf '{{"token": "%s", "expires_at": %s}}' $(date +%s) "{expiry}" """
    inside = box.daemon(policy=with_command("sh", "-c", script))
    first = token(inside, app)
    wait_for(lambda: token(inside, app) != first, "a second token")


def test_a_value_that_expires_during_a_renewal_is_not_sent(box, app, shared):
    answer = json.dumps({"access_token": "first-token", "expires_in": 1})
    renew = f"touch {shared}/renewing; sleep 2; echo second-token"
    script = f"if mkdir {shared}/once; then echo '{answer}'; else {renew}; fi"
    inside = box.daemon(policy=with_command("sh", "-c", script))
    wait_for((shared / "renewing").exists, "half of its life")
    time.sleep(0.6)
    for _ in "the supervisor's next turn", "the worker's":
        ask(box, inside, "status")
    assert token(inside, app) == "second-token"


def test_a_value_outlives_a_failed_renewal_until_it_expires(box, app, shared):
    answer = json.dumps({"access_token": "only-token", "expires_in": 8})
    script = f"echo >>{shared}/runs; mkdir {shared}/once && echo '{answer}'"
    inside = box.daemon(policy=with_command("sh", "-c", script, refresh="1s"))
    assert token(inside, app) == "only-token"
    wait_for(lambda: len((shared / "runs").read_text()) > 1, "a second run")
    assert token(inside, app) == "only-token"
    wait_for(lambda: curl(inside, "2", f"https://{H1}/").verdict == UNAVAILABLE, "its end")


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo OUT$?; echo OUT$? >&2; exit 1", "failed"),
        ("echo OUT$?; echo OUT$?", "has more than one line"),
        ("true", "is empty"),
        ("yes OUT$?", "printed too much"),
        ('echo {\\"error\\": \\"OUT$?\\"}', "no `access_token`"),
        ("no-such-program", "was not found"),
        ("echo OUT$?; sleep 600", "did not end within 15 s"),
    ],
)
def test_a_command_that_fails_or_hangs_refuses_requests(box, app, script, cause):
    inside = box.daemon(policy=with_command("sh", "-c", script))
    assert curl(inside, "1.1", f"https://{H1}/", timeout=40).verdict == UNAVAILABLE
    assert cause in inside.audit.wait(action="credential-lost")["detail"]
    assert not arrivals(app.log)
    assert "OUT0" not in "".join(inside.audit.lines()) + inside.stderr()


def test_it_has_no_capability_and_none_of_the_supervisors_descriptors(box, app):
    script = "echo $(grep CapPrm /proc/self/status; ls /proc/self/fd; pwd) | base64 -w0"
    inside = box.daemon(policy=with_command("sh", "-c", script))
    seen = box.run(["base64", "-d"], input=token(inside, app)).stdout
    assert seen == "CapPrm: 0000000000000000 0 1 2 3 /\n"


def test_no_other_user_chooses_what_root_runs(box, shared):
    path = box.dir / "policy.yaml"
    path.write_text(with_command("touch", f"{shared}/ran"))
    shutil.chown(path, UIDS[USER])
    done = box.postern("daemon", "--all", "--policy", path, "--state-dir", box.dir / "state")
    assert done.returncode != 0 and "must belong to root" in done.stderr
    assert not (shared / "ran").exists()


def test_the_sandbox_has_no_say_in_what_runs(box, project, app):
    project.host("mkdir bin; printf '#!/bin/sh\\necho planted' >bin/printenv; chmod +x bin/*")
    env = {"PATH": f"{project.dir}/bin:bin:{PATH}", "LIBRARIES": f"{project.dir}/lib:/usr/lib"}

    def run(*command):
        (box.dir / "policy.yaml").write_text(with_command(*command))
        words = "run", "--policy", box.dir / "policy.yaml", "--", "curl", "-s", f"https://{H1}/"
        return box.postern(*words, user=USER, cwd=project.dir, env=env)

    for command in [f"{project.dir}/bin/printenv"], ["sh", f"{project.dir}/later.sh"]:
        refused = run(*command)
        assert refused.returncode == 125 and "which could change" in refused.stderr
    assert not arrivals(app.log)
    assert run("printenv", "LIBRARIES").returncode == 0
    assert app.log.records()[-1]["authorization"] == "Bearer /usr/lib"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("command: gh auth token", "a list of words"),
        ("command: [./token.sh]", "its whole path"),
        ("command: [gh], env: KEY", "give one of them"),
        ("env: KEY, refresh: 1m", "is for a `command`"),
        ("command: [gh], refresh: soon", "a duration"),
        ("aws: {profile: a}", "services: [s3]"),
        ("aws: {services: [s3]}", "give one of them"),
        ("aws: {profile: a, services: [s3]}, prefix: Bearer", "takes no"),
    ],
)
def test_a_mistake_is_named(box, keys, message):
    (box.dir / "policy.yaml").write_text(f"allow: [{H1}]\ncredentials: [{{host: {H1}, {keys}}}]")
    done = box.postern("check", "--policy", box.dir / "policy.yaml")
    assert done.returncode == 2 and message in done.stderr
