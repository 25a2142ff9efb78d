"""`postern init`, with the real tools and scratch settings."""

import json

import pytest
import yaml

from lab import PRIVATE4, PRIVATE6

ENV = {"NPM_CONFIG_GLOBALCONFIG": "/dev/null"}


def init(project, **env):
    text = project.host("postern init | tee ~/policy.yaml", env=ENV | env)
    project.host("postern check --policy ~/policy.yaml")
    return text


def hosts(text):
    return {rule["host"] for rule in yaml.safe_load(text)["allow"] or []}


def verdict(project, method, url):
    answer = project.outside(f"postern check --policy ~/policy.yaml --json --method {method} {url}")
    return json.loads(answer.stdout)["verdict"]


SETTINGS = {
    "npm": (
        "touch package.json; printf '%s\\n' registry=https://user:secret@a.example.com/npm/"
        " @acme:registry=https://b.example.com/ //a.example.com/:_authToken=secret >~/.npmrc"
    ),
    "pip": (
        "touch setup.py; mkdir -p ~/.config/pip; printf '%s\\n' [global]"
        " index-url=https://user:secret@a.example.com/simple"
        " 'extra-index-url = https://b.example.com/simple' >~/.config/pip/pip.conf"
    ),
    "cargo": (
        "touch Cargo.toml; mkdir ~/.cargo; printf '%s\\n' [source.mirror]"
        " 'registry = \"sparse+https://a.example.com/\"' '# index = \"https://c.example.com/\"'"
        " [registries.own] 'index = \"sparse+https://b.example.com/\"' >~/.cargo/config.toml"
    ),
    "cargo-cache": (
        "touch Cargo.toml; index=~/.cargo/registry/index/a.example.com-1949cf8c; mkdir -p $index;"
        """ echo '{"dl": "https://b.example.com/{crate}", "api": "https://c.example.com"}'"""
        " >$index/config.json"
    ),
    "go": "touch go.mod; go env -w GOPROXY=https://a.example.com,direct GOSUMDB=b.example.com+key",
    "apt": (
        "touch Dockerfile; printf 'deb https://%s.example.com/ stable main\\n' a b >~/sources;"
        """ echo "Dir::Etc::sourcelist \\"$HOME/sources\\";" >~/apt.conf"""
    ),
}


@pytest.mark.parametrize("tool", SETTINGS)
def test_each_tools_mirrors_may_be_read_and_not_written(project, tool):
    assert hosts(init(project)) == set()
    project.host(SETTINGS[tool])
    text = init(project, APT_CONFIG=f"{project.home}/apt.conf")
    assert hosts(text) == {"a.example.com", "b.example.com"}
    assert "secret" not in text and "CHOSEN" not in text
    assert verdict(project, "GET", "https://a.example.com/any") == "allow"
    assert verdict(project, "PUT", "https://a.example.com/any") == "deny"


@pytest.mark.parametrize("sign", ["package.json", "setup.py", "go.mod"])
def test_a_tool_with_no_settings_names_its_own_default(project, sign):
    project.host(f"touch {sign}")
    assert hosts(init(project))


def test_git_fetches_and_cannot_push(lab, project):
    project.host(f"git remote add origin {lab.git.HTTPS}")
    init(project)
    attempts = ["git fetch origin", "git push origin HEAD:from-init"]
    assert project.works(attempts, "--policy", project.home / "policy.yaml") == attempts[:1]
    assert not (lab.git.dir / "repo.git/refs/heads/from-init").exists()
    assert verdict(project, "GET", "https://git.example.com/git/other.git/info/refs") == "deny"


@pytest.mark.parametrize(
    "url", ["git@git.example.com:acme/app.git", "ssh://git@git.example.com:22/acme/app/"]
)
def test_a_remote_over_ssh_is_left_closed_and_its_submodules_are_marked(project, url):
    project.host(f"git remote add origin {url.rstrip('/')}")
    project.host("git config -f .gitmodules submodule.lib.url ../lib.git")
    text = init(project)
    assert "--allow tcp://git.example.com:22" in text and "PROJECT, in .gitmodules" in text
    for name in "app", "lib":
        assert verdict(project, "GET", f"https://git.example.com/acme/{name}/info/refs") == "allow"
    ssh = project.outside("postern check --policy ~/policy.yaml tcp://git.example.com:22")
    assert ssh.returncode == 1


def test_a_private_mirror_works_and_the_project_cannot_choose_one(lab, project):
    lab.dns.set("chosen.example.com", PRIVATE4)
    project.host(
        """
        echo registry=https://internal.example.com/ >~/.npmrc
        printf '\\357\\273\\277@a:registry = "https://chosen.example.com/"\\r\\n' >.npmrc
        printf '%s\\n' @b:registry=http://localhost:2375/ @c:registry=http://10.99.0.5/ >>.npmrc
        printf '%s\\n' '@d:registry=https://*.example.com/' '@e:registry=https://a]:{b/' >>.npmrc
        """
    )
    text = init(project)
    mirror, chosen = yaml.safe_load(text)["allow"]
    assert set(mirror["addresses"]) == {PRIVATE4, PRIVATE6} and "addresses" not in chosen
    assert "# npm: CHOSEN BY THE PROJECT, in .npmrc\n  - host: chosen.example.com" in text
    assert text.count("left out") == 2
    assert not [name for _, name in lab.dns.queries() if "chosen" in name]
    fetch = ["curl -f https://internal.example.com/"]
    assert project.works(fetch, "--policy", project.home / "policy.yaml") == fetch


def test_it_runs_nothing_from_the_project(project):
    project.host(
        """
        touch package.json setup.py go.mod Dockerfile; mkdir bin
        for tool in git npm node python3 go apt-get; do
            printf '#!/bin/sh\\ntouch ~/ran' >bin/$tool; chmod +x bin/$tool
        done
        echo 'open("'$HOME'/ran", "w")' | tee pip.py >sitecustomize.py
        echo 'require("fs").writeFileSync("'$HOME'/ran", "")' >hook.js
        git config core.fsmonitor bin/git; git config core.pager bin/git
        PATH=bin:$PWD/bin:$PATH PYTHONPATH=$PWD NODE_OPTIONS="-r $PWD/hook.js" postern init
        """,
        env=ENV,
    )
    assert not (project.home / "ran").exists()
