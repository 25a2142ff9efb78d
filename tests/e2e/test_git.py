"""`git`: real git against git-http-backend, whose repository shows what arrived."""

import gzip
import json
import shutil
import subprocess

import pytest
from controlling import held, operate
from inspecting import curl, each_client, policy

from lab import PATIENCE_S, USER
from lab.topology import UIDS

HOST = "git.example.com"
AGENT = ["refs/heads/agent/**"]
ZERO, SOME = "0" * 40, "a" * 40


class Repository:
    def __init__(self, lab, box):
        self.lab, self.name = lab, f"git/{box.link}"
        self.url, self.dir = f"https://{HOST}/{self.name}.git", lab.git.dir / f"{box.link}.git"
        settings = "-c http.receivepack=true -c receive.advertisePushOptions=true"
        self.git(f"clone -q --bare {settings} {lab.git.dir}/repo.git {self.dir}", cwd=lab.git.dir)
        self.before = self.refs()

    def git(self, words, cwd=None):
        how = {"user": "git", "cwd": cwd or self.dir, "check": True}
        return self.lab.internet.run(f"git {words}", **how).stdout

    def refs(self):
        return set(self.git("for-each-ref --format='%(refname) %(objectname)'").splitlines())

    def changed(self):
        return {line.split()[0] for line in self.refs() ^ self.before}

    def pushes(self):
        return [r for r in self.lab.web.log.records(method="POST") if "receive" in r["uri"]]

    def rule(self, **terms):
        return {"host": HOST, "git": {"repos": [self.name], **terms}}

    def clone(self, inside, size="1", options=""):
        shutil.chown(inside.dir, UIDS[USER])
        script = (
            f"git {options} clone -q --depth 1 {self.url} . && head -c {size} /dev/urandom >new"
        )
        inside.run(f"{script} && git add new && git commit -qm new", check=True)


@pytest.fixture
def repo(lab, box):
    yield (repository := Repository(lab, box))
    lab.internet.run(["rm", "-rf", repository.dir], check=True)


def packet(text):
    return b"%04x%s" % (len(text) + 4, text)


def command(ref, new=SOME):
    return packet(f"{ZERO} {new} {ref}".encode())


@pytest.mark.parametrize(
    ("options", "size"),
    [("-c protocol.version=0", "1"), ("-c protocol.version=2", "1"),
     ("-c http.version=HTTP/1.1", "12M"), ("-c http.version=HTTP/2", "12M")],
)  # fmt: skip
def test_only_its_own_branch_arrives(guard, repo, options, size):
    inside = guard(policy=policy(repo.rule(push=AGENT)))
    repo.clone(inside, size, options)
    refused = inside.run(f"git {options} push origin HEAD:refs/heads/release")
    assert refused.returncode == 1
    assert "! [remote rejected] HEAD -> release (denied by postern: `git.push`" in refused.stderr
    assert not repo.changed() and len(repo.pushes()) == (size != "1")  # git's empty probe
    found = {"repos": [repo.name], "push": ["refs/heads/release"]}
    inside.audit.wait(verdict="deny", reason="body-not-allowed", git=found)

    inside.run(f"git {options} push -q origin HEAD:refs/heads/agent/a/b", check=True)
    assert repo.changed() == {"refs/heads/agent/a/b"}
    inside.audit.wait(verdict="allow", git=found | {"push": ["refs/heads/agent/a/b"]})


@pytest.mark.parametrize(
    ("terms", "push", "key"),
    [
        ({}, "HEAD:refs/heads/agent/a", "push"),
        ({"push": AGENT}, "HEAD:refs/heads/agent", "push"),
        ({"push": AGENT}, "HEAD:refs/heads/agents/a", "push"),
        ({"push": ["refs/heads/*"]}, "HEAD:refs/heads/a/b", "push"),
        ({"push": AGENT}, "--atomic HEAD:refs/heads/agent/a HEAD", "push"),
        ({"push": AGENT}, "HEAD:refs/heads/agent/a HEAD:refs/tags/v1", "push"),
        ({"push": AGENT}, "-o repo.private=false HEAD:refs/heads/agent/a", "options"),
        ({"push": AGENT}, "-o 'merge_request .create' HEAD:refs/heads/agent/a", "options"),
        ({"push": AGENT, "options": []}, "-o ci.skip HEAD:refs/heads/agent/a", "options"),
        (
            {"push": AGENT},
            "-o ci.skip --atomic HEAD:refs/heads/agent/a HEAD:refs/heads/agent/b",
            "",
        ),
        ({"push": AGENT, "options": ["mr.*"]}, "-o mr.create HEAD:refs/heads/agent/a", ""),
        ({"push": ["refs/tags/v*"]}, "HEAD:refs/tags/v1", ""),
    ],
)
def test_one_ref_or_option_decides_for_the_whole_push(box, repo, terms, push, key):
    inside = box.daemon(policy=policy(repo.rule(**terms)))
    repo.clone(inside)
    done = inside.run(f"git push origin {push}")
    assert (done.returncode, bool(repo.changed())) == ((1, False) if key else (0, True))
    assert not key or (f"`git.{key}`" in done.stderr and not repo.pushes())
    assert "false" not in "".join(inside.audit.lines())


@pytest.mark.parametrize("delete", [False, True])
def test_deleting_needs_its_own_key(box, repo, delete):
    inside = box.daemon(policy=policy(repo.rule(push=AGENT, delete=delete)))
    repo.clone(inside)
    inside.run("git push -q origin HEAD:agent/a", check=True)
    done = inside.run("git push origin :agent/a")
    assert bool(repo.changed()) != delete
    assert ("`git.delete`" in done.stderr) != delete


def test_other_repositories_and_pages_stay_closed(lab, box, repo):
    inside = box.daemon(policy=policy(repo.rule(push=AGENT)))
    assert inside.run(["git", "ls-remote", lab.git.HTTPS]).returncode == 128
    for path in "/", f"/{repo.name}.git/config", f"/{repo.name}.git/../repo.git/info/refs":
        assert curl(inside, "1.1", f"https://{HOST}{path}").verdict == (403, "path-not-allowed")
    assert not lab.web.log.records()
    inside.run(["git", "ls-remote", repo.url], check=True)


@each_client
def test_a_push_that_git_would_not_send_is_refused(box, repo, version):
    inside = box.daemon(policy=policy(repo.rule(push=AGENT), {"host": HOST}))
    repo.clone(inside)
    own, zipped = command("refs/heads/agent/a"), ["-H", "Content-Encoding: gzip"]

    def push(body, *options, path=f"{repo.name}.git"):
        (inside.dir / "body").write_bytes(body)
        options += ("-H", "Content-Type: application/x-git-receive-pack-request")
        url = f"https://{HOST}/{path}/git-receive-pack"
        return curl(inside, version, url, "--data-binary", "@body", *options).reason

    for body in [
        own,
        own + b"0001",
        b"0000PACK",
        command("refs/heads/agent/../main") + b"0000",
        own + command("refs/heads/agent/b\0refs/heads/main") + b"0000",
        packet(b"push-cert\0") + own + b"0000",
        own * 6000 + b"0000",
    ]:
        assert push(body) == "malformed"
    assert push(own + b"0000", "-H", "Content-Encoding: br") == "malformed"
    assert push(gzip.compress(own + b"0000") + gzip.compress(b"x"), *zipped) == "malformed"
    assert push(gzip.compress(command("refs/heads/x") + b"0000"), *zipped) == "body-not-allowed"
    assert push(own + b"0000" + packet(b"repo.private=0") + b"0000") == "body-not-allowed"
    assert push(own + b"0000", path=f"{repo.name.upper()}.git") == "path-not-allowed"
    assert not repo.pushes()

    pack = "git pack-objects -q --revs --stdout <<EOF >pack\nHEAD\nEOF\ngit rev-parse HEAD"
    head = inside.run(pack, check=True).stdout.strip()
    body = command("refs/heads/agent/z", head) + b"0000" + (inside.dir / "pack").read_bytes()
    assert push(gzip.compress(body), *zipped) == ""
    assert len(repo.pushes()) == 1


@pytest.mark.parametrize("action", ["approve", "reject"])
def test_only_a_push_that_may_pass_is_put_to_a_person(box, repo, action):
    asking = repo.rule(push=AGENT) | {"ask": True}
    reading = {"host": HOST, "paths": ["/**/info/refs", "/**/git-upload-pack"]}
    inside = box.daemon(policy=policy(reading, asking))
    repo.clone(inside, "3M")
    assert "`git.push`" in inside.run("git push origin HEAD:refs/heads/x").stderr
    client = inside.popen("git push origin HEAD:refs/heads/agent/a", stderr=subprocess.PIPE)
    [request] = held(box, inside)
    assert [each["ref"] for each in request["refs"]] == ["refs/heads/agent/a"]
    assert not repo.pushes()
    operate(box, inside, action, request["id"], check=True)
    said = client.communicate(timeout=PATIENCE_S)[1]
    assert bool(repo.changed()) == (action == "approve") == ("remote rejected" not in said)


def test_a_learned_rule_allows_the_same_push_and_no_other(box, new_box, repo):
    inside = box.daemon(policy=policy({"host": HOST, "inspect": True}))
    repo.clone(inside)
    inside.run("git push -q origin HEAD:refs/heads/agent/a", check=True)
    inside.stop()
    learned = json.loads(box.postern("learn", "--json", inside.audit.path).stdout)["policy"]
    assert [rule["git"] for rule in learned["allow"]] == [
        {"repos": [repo.name], "push": ["refs/heads/agent/a"]}
    ]
    again = new_box().daemon(policy=box.postern("learn", inside.audit.path).stdout)
    repo.clone(again)
    assert again.run("git push -f origin HEAD:refs/heads/agent/a").returncode == 0
    assert again.run("git push origin HEAD:refs/heads/agent/b").returncode == 1
