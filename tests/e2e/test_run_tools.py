"""Ordinary work goes on under `postern run` with no flag about files."""

import os
import shutil
from pathlib import Path

import pytest
from projects import PYTHON

from lab import USER, wait_for
from lab.verdaccio import Verdaccio

SLOW = {"timeout": 120}


def succeeded(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_npm_installs_from_the_users_mirror(project, lab):
    host = Verdaccio(lab, project.box).HOST
    project.host(
        f"""printf 'registry=https://{host}/\\n//{host}/:_authToken=dummy\\n' >~/.npmrc
        mkdir ~/greet; cd ~/greet; echo 'console.log("hello")' >index.js
        echo '{{"name": "greet", "version": "1.0.0"}}' >package.json
        npm publish; rm -r ~/.npm""",
        **SLOW,
    )
    script = "npm install --no-audit greet >&2; node -r greet -e ''"
    assert succeeded(project.run(script, "--allow", host, **SLOW)) == "hello\n"
    offline = f"rm -r node_modules; {script.replace('install', 'install --offline')}"
    assert succeeded(project.run(offline, **SLOW)) == "hello\n"
    assert not (project.home / ".npm").exists()


def test_pip_installs_into_a_venv(project, lab):
    wheel = lab.web.files / "greet-1.0-py3-none-any.whl"
    project.box.run(
        f"""mkdir greet-1.0.dist-info; echo 'print("hello")' >greet.py; cd greet-1.0.dist-info
        printf 'Metadata-Version: 2.1\\nName: greet\\nVersion: 1.0\\n' >METADATA; touch RECORD
        printf 'Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n' >WHEEL; cd ..
        {PYTHON} -m zipfile -c {wheel} greet*""",
        check=True,
    )
    script = f"""{PYTHON} -m venv .venv
        .venv/bin/pip install -q --cert /etc/ssl/certs/ca-certificates.crt \
            https://example.com/files/{wheel.name}
        .venv/bin/python -c 'import greet'"""
    done = project.run(script, "--allow", "example.com", **SLOW)
    assert (succeeded(done), done.stderr) == ("hello\n", "")


def test_cargo_builds_with_a_dependency_from_git(project, lab):
    crate = 'printf \'[package]\\nname = "%s"\\nversion = "1.0.0"\\n\' {} >Cargo.toml; mkdir src'
    project.host(f"""mkdir ~/.cargo ~/greet; cd ~/greet; git init -q; {crate.format("greet")}
        echo 'pub fn say() {{ println!("hello") }}' >src/lib.rs; git add .; git commit -qm first
        git push -qf {lab.git.HTTPS} HEAD:refs/heads/crate; cd ~/project; {crate.format("app")}
        echo 'fn main() {{ greet::say() }}' >src/main.rs
        printf '[dependencies]\\ngreet = {{git = "{lab.git.HTTPS}", branch = "crate"}}' >>Cargo.toml
        """)
    project.box.cleanup.callback(project.host, f"git push -q {lab.git.HTTPS} :crate")
    assert succeeded(project.run("cargo run -q", "--allow", "git.example.com", **SLOW)) == "hello\n"
    assert succeeded(project.run("rm -r target; cargo run -q --offline", **SLOW)) == "hello\n"
    assert not list((project.home / ".cargo").iterdir())


def test_go_and_a_c_compiler_build(project):
    script = """echo 'package main; func main() { println("go") }' >main.go
        go mod init example.com/app 2>&1 >/dev/null | grep -q creating; go run . 2>&1
        echo 'int main(void) { return 0; }' >/tmp/lab-a.c; cc -o app /tmp/lab-a.c; rm /tmp/lab-a.c
        ./app; ls ~/.cache"""
    assert succeeded(project.run(script, **SLOW)) == "go\ngo-build\n"
    assert not (project.home / ".cache").exists()


def test_chromium_runs_in_its_own_sandbox(project):
    browser = "chromium --headless --disable-gpu --disable-background-networking"
    done = project.run(
        f"{browser} --dump-dom http://example.com/", "--allow", "example.com", **SLOW
    )
    assert "hello from example.com" in succeeded(done)
    assert not (project.home / ".config").exists()


def test_bubblewrap_nests_and_gains_nothing(project):
    project.host("mkdir ~/.aws; echo dummy >~/.aws/credentials")
    bwrap = "bwrap --unshare-all --ro-bind / / --dev /dev --proc /proc --tmpfs /tmp --bind ~ ~"
    work = f"{bwrap} sh -ec 'touch new; git add new; git commit -m nested; git config user.name a'"
    attempts = ["touch .git/hooks/x", "touch ~/x", "cat ~/.aws/credentials"]
    assert project.works([work, *(f"{bwrap} {line}" for line in attempts)]) == [work]


def test_git_over_ssh_works_with_the_systems_and_the_users_settings(project, lab):
    config, included = Path("/etc/ssh/ssh_config"), Path("/etc/ssh/ssh_config.d")
    project.box.cleanup.callback(config.write_text, config.read_text())
    project.box.cleanup.callback(shutil.rmtree, included)
    included.mkdir()
    (included / "user.conf").write_text("User git\n")
    config.write_text(f"Include {included}/*.conf\nGlobalKnownHostsFile /dev/null\nBatchMode yes\n")
    project.host(f"""mkdir -m 700 ~/.ssh ~/dotfiles; cd ~/.ssh; cp /etc/ssh/key_{USER} id_ed25519
        cp /etc/ssh/ssh_known_hosts known_hosts; ln -s ../dotfiles/ssh config; mkdir conf.d
        printf 'Include conf.d/*\\nControlMaster auto\\nControlPath ~/.ssh/%%C\\n' >config
        printf 'Host forge\\n  HostName git.example.com\\n' >conf.d/forge""")
    socket = str(project.home / "agent")
    project.box.popen(["ssh-agent", "-Da", socket], user=USER)
    env = {"SSH_AUTH_SOCK": socket}
    wait_for(lambda: project.outside("ssh-add", env=env).returncode == 0, "the agent")
    clone = f"git clone -q forge:{lab.git.SSH.partition(':')[2]}; cat repo/README"
    allow = ["--allow", "tcp://git.example.com:22"]
    assert "Permission denied (publickey" in project.run(clone, *allow, env=env).stderr
    assert succeeded(project.run(clone, *allow, "--expose", socket, env=env)) == "hello\n"


def test_a_program_with_file_capabilities_runs_without_them(project):
    for name, program, capability in (
        ("ping", "ping", "net_raw"),
        ("py", PYTHON, "net_bind_service"),
    ):
        copy = shutil.copy(shutil.which(program), project.dir / name)
        project.box.run(["setcap", f"cap_{capability}=ep", copy], check=True)
    serve = "import socket; socket.socket().bind(('127.0.0.1', 80))"
    show = "print(open('/proc/self/status').read())"
    done = project.run(f'./ping -c 1 127.0.0.1; ./py -c "{serve}; {show}"')
    assert "1 received" in succeeded(done) and f"CapPrm:\t{0:016}" in done.stdout


@pytest.mark.parametrize("user", [USER, "root"])
def test_the_summary_names_what_no_flag_gives(project, user):
    copy = shutil.copy("/usr/bin/id", project.box.dir)
    os.chown(copy, 1001, -1)
    os.chmod(copy, 0o4755)
    done = project.run(f"test $({copy} -u) = 1001", user=user, cwd=project.box.dir)
    assert "privilege, as from sudo" in done.stderr
    assert ("user namespaces" in done.stderr) == (user == "root")
