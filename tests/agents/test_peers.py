"""Body rules against Gitea, git-lfs, graphql-js and the MCP SDK."""

import json
import random
import re
import subprocess
import textwrap

import pytest

from lab import PATIENCE_S, REPOSITORY, SPARE4, USER, wait_for
from lab.servers import await_port

PEERS = REPOSITORY / "build/peers"
HOST, ADDRESS = "peer.example.com", SPARE4[51]
PASSWORD = "dummy-password-1"


class Gitea:
    def __init__(self, lab, box):
        lab.dns.set(HOST, ADDRESS)
        self.internet, self.dir = box.internet, box.internet.dir / "gitea"
        self.internet.run(f"mkdir {self.dir} && cp {lab.web.key} {self.dir}/key", check=True)
        settings = f"""
            RUN_USER = git
            [server]
            PROTOCOL = https
            HTTP_ADDR = {ADDRESS}
            HTTP_PORT = 3000
            ROOT_URL = https://{HOST}:3000/
            CERT_FILE = {lab.web.certificate}
            KEY_FILE = {self.dir}/key
            DISABLE_SSH = true
            LFS_START_SERVER = true
            OFFLINE_MODE = true
            [database]
            DB_TYPE = sqlite3
            [security]
            INSTALL_LOCK = true
            [cron.update_checker]
            ENABLED = false
            """
        (self.dir / "app.ini").write_text(textwrap.dedent(settings))
        self.internet.run(["chown", "-R", "git", self.dir], check=True)
        gitea = f"{PEERS}/conda/bin/gitea -w {self.dir} -c {self.dir}/app.ini"
        user = f"--username acme --password {PASSWORD} --email acme@example.com"
        script = f"{gitea} migrate && {gitea} admin user create {user} --must-change-password=false"
        self.internet.run(script, user="git", check=True, timeout=120)
        errors = self.internet.log_file()
        with errors.open("a") as log:
            self.internet.popen(f"exec {gitea} web", user="git", stdout=log, stderr=log)
        await_port(self.internet, ADDRESS, 3000, errors)
        for name in "app", "other":
            self.api("user/repos", "--json", json.dumps({"name": name, "auto_init": True}))

    def api(self, path, *options):
        url = f"https://acme:{PASSWORD}@{HOST}:3000/api/v1/{path}"
        command = ["curl", "-fsS", "--resolve", f"{HOST}:3000:{ADDRESS}", *options, url]
        return json.loads(self.internet.run(command, check=True).stdout)

    def refs(self, name):
        return {
            each["ref"]: each["object"]["sha"] for each in self.api(f"repos/acme/{name}/git/refs")
        }

    def lfs_objects(self):
        return [path for path in (self.dir / "data/lfs").rglob("*") if path.is_file()]


def test_gitea_takes_one_branch_its_lfs_objects_and_a_pull_request(lab, box, project):
    gitea, at = Gitea(lab, box), {"host": HOST, "ports": [3000]}
    before = {name: gitea.refs(name) for name in ("app", "other")}
    rules = [
        at | {"git": {"repos": ["acme/app"], "push": ["refs/heads/agent/**"]}},
        at | {"git": {"repos": ["*/*"]}},
        at | {"methods": ["POST"], "paths": ["/api/v1/repos/acme/app/pulls"]},
    ]
    credential = {"host": HOST, "username": "acme", "command": ["echo", PASSWORD]}
    (box.dir / "policy.yaml").write_text(json.dumps({"allow": rules, "credentials": [credential]}))
    site = f"https://{HOST}:3000"
    project.host("git lfs install --skip-repo")

    def run(script):
        return project.run(script, "--policy", box.dir / "policy.yaml", timeout=60)

    done = run(f"""
        git clone -q {site}/acme/app && cd app && git lfs track '*.bin'
        head -c 5M /dev/urandom >model.bin && head -c 5M /dev/urandom >plain
        git add . && git commit -qm large && git tag v1 && git fetch -q {site}/acme/other.git""")
    assert done.returncode == 0, done.stderr
    for push in "origin main", "origin v1", f"{site}/acme/other.git HEAD:refs/heads/agent/a":
        for hook in "", "--no-verify":
            done = run(f"cd app && git push {hook} {push}")
            assert done.returncode == 1 and "denied by postern: `git.push`" in done.stderr
    assert {name: gitea.refs(name) for name in before} == before and not gitea.lfs_objects()

    pull = json.dumps({"head": "agent/a", "base": "main", "title": "Add the model"})
    api = f"{site}/api/v1/repos/acme/app"
    done = run(f"""
        git -C app push -q --atomic -o note=hello origin HEAD:refs/heads/agent/a
        git -c protocol.version=0 clone -q -b agent/a {site}/acme/app.git copy
        cmp app/model.bin copy/model.bin
        curl -fsS --retry 5 --retry-all-errors --json '{pull}' {api}/pulls
        curl -s --json '{{"body": "secret"}}' {api}/issues/1/comments
        curl -s --json '{{"Do": "merge"}}' {api}/pulls/1/merge""")
    assert done.returncode == 0 and done.stdout.count("path-not-allowed") == 2, done.stderr
    [opened] = gitea.api("repos/acme/app/pulls")
    assert (opened["merged"], opened["comments"], len(gitea.lfs_objects())) == (False, 0, 1)


@pytest.fixture
def ran(lab, box):
    """Starts server.js, and gives what it has run so far."""
    lab.dns.set(HOST, ADDRESS)
    output, errors = box.internet.log_file(), box.internet.log_file()
    with output.open("a") as stdout, errors.open("a") as stderr:
        command = ["node", PEERS / "server.js", ADDRESS, lab.web.certificate, lab.web.key]
        box.internet.popen(command, stdout=stdout, stderr=stderr)
    await_port(box.internet, ADDRESS, 443, errors)
    return lambda: output.read_text().split()


@pytest.mark.parametrize("path", ["events", "json"])
def test_the_mcp_sdk_at_both_ends(box, ran, path):
    rule = {"host": HOST, "mcp": {"tools": ["search"], "ask": ["create_*"]}}
    inside = box.sandbox(policy=json.dumps({"allow": [rule]}))
    tools = "delete_repository", "search", "create_issue"
    command = ["node", PEERS / "client.js", f"https://{HOST}/{path}", *tools]
    client = inside.popen(command, stdout=subprocess.PIPE)

    def operate(*words):
        return box.postern(*words, "--state-dir", inside.state_dir, user=USER, check=True).stdout

    [request] = wait_for(lambda: json.loads(operate("approvals", "--json")), "a held call")
    assert ran() == ["search"]
    operate("approve", request["id"])
    listed, refused, *results = client.communicate(timeout=PATIENCE_S)[0].splitlines()
    assert (client.returncode, listed) == (0, "search create_issue")
    assert "MCP error -32003: denied by postern" in refused
    assert ran() == results == ["search", "create_issue"]
    for tool in tools:
        inside.audit.wait(event="request", mcp={"tools": [tool]})


def generate(chance, depth=0):
    """A selection set in which `comment` may be a field, an alias, or only text."""
    decoy = chance.choice(["comment", ") comment(", "} mutation { comment", "#", "...C"])
    selections = [
        "open", "comment: open", "open: comment", "...O", "...C", "open @skip(if: false)",
        f'a{chance.randrange(999)}: open(text: "{decoy} \\" ")', f"# {decoy}\n open",
        f'b{chance.randrange(999)}: open(text: """\n" {decoy}\n""")',
    ]  # fmt: skip
    if depth < 2:
        selections.append(f"... {chance.choice(['', 'on Mutation'])} {generate(chance, depth + 1)}")
    return "{" + chance.choice([" ", ",", "\r\n"]).join(chance.sample(selections, 2)) + "}"


def test_graphql_js_runs_a_comment_exactly_where_postern_finds_one(box, ran):
    rule = {"host": HOST, "graphql": {"mutations": ["open"]}}
    inside, chance = box.sandbox(policy=json.dumps({"allow": [rule]})), random.Random(1)
    fragments = {"O": "open", "C": "other: comment"}
    verdicts = []

    def post(client, document):
        before = len(ran())
        options = "--resolve", f"{HOST}:443:{ADDRESS}", "--json", json.dumps({"query": document})
        answer = client.run(["curl", "-sS", *options, f"https://{HOST}/graphql"], check=True)
        return answer.stdout, ran()[before:]

    for _ in range(150):
        document = f"mutation {generate(chance)}"
        bare = re.sub(r'"""[^\0]*?"""|"(\\"|[^"])*"|#.*', "", document)
        for name, field in fragments.items():
            document += f" fragment {name} on Mutation {{ {field} }}" * (f"...{name}" in bare)
        direct, through = post(box.internet, document), post(inside, document)
        if direct[1]:
            verdicts.append("comment" in direct[1])
            assert through == ((through[0], []) if verdicts[-1] else direct), document
    assert min(verdicts.count(True), verdicts.count(False)) > 25
