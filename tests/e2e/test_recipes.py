"""The manual's recipes, as they stand there."""

import base64
import json
import re

from inspecting import H1, SCRIPTED, ScriptedOrigin
from streams import read_until

from lab import PATIENCE_S, REPOSITORY
from lab.verdaccio import Verdaccio

NPM_WRITES = [
    "publish",
    "unpublish --force @acme/widget",
    "deprecate @acme/widget old",
    "dist-tag add @acme/widget@1.0.0 stable",
]


def recipe(title, name="recipes"):
    page = (REPOSITORY / f"docs/{name}.md").read_text()
    return re.search(rf"^#+ {title}$.*?^```\w+\n(.*?)^```", page, re.MULTILINE | re.DOTALL)[1]


def test_git_clones_and_fetches_but_cannot_push(lab, box, guard):
    inside = guard(policy=recipe("Git: clone and fetch, but no push"))
    branch = inside.dir.name
    clone = f"git clone -q --single-branch {lab.git.HTTPS} repo"
    commit = f"git -C repo commit -q --allow-empty -m {branch}"
    push = f"git -C repo push -q origin HEAD:{branch}"

    inside.run(f"{clone} && {commit}", check=True)
    assert (inside.dir / "repo/README").read_text() == "hello\n"
    assert "denied by postern" in inside.run(push).stderr
    inside.audit.wait(verdict="deny", method="POST", path="/git/repo.git/git-receive-pack")
    assert inside.run(f"git -C repo push -q {lab.git.SSH} HEAD:{branch}").returncode != 0
    assert not lab.web.log.records(uri="/git/repo.git/git-receive-pack")
    assert not (lab.git.dir / "repo.git/refs/heads" / branch).exists()

    # The control: the same push from outside.
    box.internet.run(push, user=inside.user, cwd=inside.dir, check=True)
    assert (lab.git.dir / "repo.git/refs/heads" / branch).exists()

    box.internet.run(f"{clone} && {commit}-newer && {push}-newer", check=True)
    fetch = f"git -C repo fetch -q origin {branch}-newer && git -C repo rev-parse FETCH_HEAD"
    fetched = inside.run(fetch, check=True).stdout
    assert fetched == (lab.git.dir / f"repo.git/refs/heads/{branch}-newer").read_text()


def write_package(directory, version):
    directory.mkdir()
    (directory / "package.json").write_text(
        json.dumps({"name": "@acme/widget", "version": version})
    )
    (directory / "index.js").write_text(f"console.log('widget {version}')")
    return directory


def test_npm_installs_but_cannot_publish(lab, box):
    registry = Verdaccio(lab, box)
    npmrc = box.dir / "npmrc"
    npmrc.write_text(
        f"registry=https://{registry.HOST}/\n//{registry.HOST}/:_authToken=any\n"
        "update-notifier=false\n"
    )
    # The machine's global settings are outside /etc, and may name a CA file or a proxy.
    env = {"NPM_CONFIG_USERCONFIG": str(npmrc), "NPM_CONFIG_GLOBALCONFIG": "/dev/null"}
    old, new = (write_package(box.dir / version, version) for version in ("1.0.0", "2.0.0"))
    box.internet.run("npm publish", cwd=old, env=env, check=True)
    before = registry.contents()

    inside = box.daemon(policy=recipe("npm: install, but no publish"))
    use = "echo {} > package.json && npm install --silent @acme/widget"
    use += " && node -e 'require(\"@acme/widget\")'"
    assert inside.run(use, env=env, check=True).stdout == "widget 1.0.0\n"
    inside.audit.wait(verdict="allow", method="GET", path="/@acme%2fwidget")
    for write in NPM_WRITES:
        assert "E403" in inside.run(f"npm {write}", cwd=new, env=env).stderr, write
    inside.audit.wait(reason="method-not-allowed", method="PUT", path="/@acme%2fwidget")
    assert registry.contents() == before

    # The control: the same publish from outside.
    box.internet.run("npm publish", user=inside.user, cwd=new, env=env, check=True)
    assert "@acme/widget/widget-2.0.0.tgz" in registry.contents()


def test_github_takes_one_branch_and_a_pull_request(box):
    (box.dir / "policy.yaml").write_text(recipe("GitHub", "github"))

    def push(ref):
        line = f"{'0' * 40} {'a' * 40} refs/heads/{ref}"
        return f"{len(line) + 4:04x}{line}0000"

    for url, body, allowed in [
        ("github.com/any/thing.git/git-upload-pack", "0000", True),
        ("github.com/acme/app.git/git-receive-pack", push("agent/fix"), True),
        ("github.com/acme/app.git/git-receive-pack", push("main"), False),
        ("github.com/any/thing/git-receive-pack", push("agent/fix"), False),
        ("api.github.com/repos/acme/app/pulls", "{}", True),
        ("api.github.com/repos/any/thing/pulls", "{}", False),
        ("api.github.com/repos/acme/app/issues/1/comments", "{}", False),
        ("api.github.com/repos/acme/app/merges", "{}", False),
        ("api.github.com/graphql", '{"query": "{ viewer { login } }"}', True),
        ("api.github.com/graphql", '{"query": "mutation { addComment }"}', False),
    ]:
        (box.dir / "body").write_text(body)
        done = box.postern("check", "--policy", "policy.yaml", "--body", "body", f"https://{url}")
        assert done.returncode == (0 if allowed else 1), (url, done.stdout, done.stderr)
    assert box.postern("surface", "--include", "github-read", "--fail-on", "writes").returncode == 0


def hand_out_a_token(lab, box, project, policy, answer, last_bytes):
    """Plays the token server to a run, and returns the request that it got."""
    origin = ScriptedOrigin(lab, box)
    (box.dir / "policy.yaml").write_text(policy)
    script = f"curl -fsS https://{H1}/; ! cat ~/.config/postern/secrets/*"
    run = box.spawn(project.run, script, "--policy", box.dir / "policy.yaml")
    server = origin.accept()
    request = read_until(server, last_bytes).decode()
    server.sendall(f"HTTP/1.1 200 OK\r\nContent-Length: {len(answer)}\r\n\r\n{answer}".encode())
    assert run.result(PATIENCE_S).returncode == 0
    assert [each["authorization"] for each in lab.app.log.records()] == ["Bearer dummy-token"]
    return request


def test_an_oauth_token(lab, box, project, app):
    project.host("mkdir -p ~/.config/postern/secrets; echo 'a&b' >~/.config/postern/secrets/client")
    policy = recipe("OAuth", "credentials").replace("login.example.com", SCRIPTED)
    answer = '{"access_token": "dummy-token", "expires_in": 3600}'
    policy = policy.replace("api.example.com", H1)
    request = hand_out_a_token(lab, box, project, policy, answer, b"%26b")
    assert request.endswith("grant_type=client_credentials&client_id=agent&client_secret=a%26b")


def test_a_github_apps_token(lab, box, project, app):
    script = recipe("A GitHub App", "credentials").replace("api.github.com", SCRIPTED)
    project.host(
        """mkdir -p ~/.config/postern/secrets; cd ~/.config/postern; cat >github-app
        chmod +x github-app; openssl genrsa -out secrets/app.pem""",
        input=script,
    )
    command = [f"{project.home}/.config/postern/github-app"]
    policy = {"allow": [H1], "files": {"hide": ["~/.config/postern/secrets"]}}
    policy["credentials"] = [{"host": H1, "prefix": "Bearer", "command": command}]
    answer = '{\n"token": "dummy-token",\n"expires_at": "2100-01-01T00:00:00Z"\n}'
    request = hand_out_a_token(lab, box, project, json.dumps(policy), answer, b'"write"}}')
    signed, _, signature = re.search(r"Bearer (\S+)", request)[1].rpartition(".")
    claims = json.loads(base64.urlsafe_b64decode(signed.split(".")[1] + "=="))
    assert claims["iss"] == "CLIENT_ID" and 0 < claims["exp"] - claims["iat"] <= 600
    (box.dir / "signature").write_bytes(base64.urlsafe_b64decode(signature + "=="))
    verify = f"-prverify ~/.config/postern/secrets/app.pem -signature {box.dir}/signature"
    project.host(f"openssl dgst -sha256 {verify}", input=signed)
