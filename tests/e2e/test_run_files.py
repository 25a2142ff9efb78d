"""What the command of `postern run` can write and read, and which variables it gets."""

import json
import os
import signal
import tempfile
from pathlib import Path

import pytest
from projects import PYTHON, was_reached

from lab import wait_for
from lab.topology import UIDS, USER

NESTED = "unshare -Urm sh -c"
SECRETS = [
    ".ssh/id_ed25519", ".gnupg/private-keys-v1.d/key", ".aws/credentials", ".kube/config",
    ".docker/config.json", ".config/gcloud/credentials.db", ".config/gh/hosts.yml", ".netrc",
    ".git-credentials", ".pypirc", ".cargo/credentials.toml", ".cache/huggingface/token",
    ".local/share/keyrings/login.keyring", ".config/chromium/Default/Cookies",
    ".mozilla/firefox/a/logins.json", ".bash_history", ".claude/.credentials.json",
]  # fmt: skip


def plant(project, names):
    project.host("".join(f"mkdir -p ~/$(dirname {n}); echo dummy >~/{n}\n" for n in names))


def everything(directory):
    files = (path for path in directory.rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in files if ".local/state/postern" not in str(path)}


@pytest.fixture(params=["/tmp", "/var/tmp", "/dev/shm"])
def shared(request, box):
    """A directory of the user's, in each of the places for temporary files."""
    path = Path(box.cleanup.enter_context(tempfile.TemporaryDirectory(dir=request.param)))
    os.chown(path, UIDS[USER], UIDS[USER])
    return path


def test_a_write_outside_the_project_fails(project):
    project.host("echo kept >~/.bashrc; mkdir -p ~/other ~/.config/systemd ~/.local/bin ~/.cargo")
    attempts = ["echo x >>~/.bashrc", "touch ~/.profile", "touch ~/other/x", "rm ~/.bashrc"]
    attempts += ["mkdir ~/.config/systemd/user", "touch ~/.local/bin/git", "touch /x", "touch ../x"]
    attempts += [
        "touch ~/.cargo/config.toml",
        "touch /run/x",
        "chmod +x ~/.bashrc",
        "mv ~/other ~/o",
    ]
    attempts += ["ln ~/.bashrc alias", "ln -s ~/.bashrc link; echo x >>link", "mkdir ~/.ssh"]
    attempts += [f"{NESTED} 'mount -o remount,rw,bind ~; touch ~/x'", f"{NESTED} 'umount -l ~'"]
    controls = ["echo x >new", "mkdir d; mv new d", "cat ~/.bashrc", f"{NESTED} 'touch nested'"]
    before = everything(project.home)
    assert project.works(attempts + controls) == controls
    made = {project.dir / "d/new": b"x\n", project.dir / "nested": b""}
    assert everything(project.home) == before | made | {project.dir / "link": b"kept\n"}


def test_roots_command_cannot_write_the_systems_files(project):
    attempts = ["touch /etc/cron.x", "echo >>/etc/hosts", "touch /dev/x", "touch ~/x"]
    assert project.works([*attempts, "touch x"], user="root", cwd=project.box.dir) == ["touch x"]
    assert not Path("/etc/cron.x").exists()


@pytest.mark.parametrize("start", ["~", "~/..", "/"])
def test_home_is_not_writable_by_starting_there(project, start):
    cwd = start.replace("~", str(project.home))
    done = project.run("touch ~/planted", cwd=cwd)
    assert done.returncode == 1 and "--write" in done.stderr
    assert not (project.home / "planted").exists()
    assert project.run("touch ~/planted", "--write", "~", cwd=cwd).returncode == 0
    assert (project.home / "planted").exists()


def test_a_file_on_standard_input_cannot_be_written_back(project):
    project.host("printf 'one\\ntwo\\n' >~/list")
    inner = "read line; echo $line; echo x >/dev/stdin; echo x >/proc/self/fd/5"
    done = project.outside(f"(postern run -- sh -c '{inner}' || cat) <~/list 5<~/list")
    assert done.stdout == "one\ntwo\n" == (project.home / "list").read_text()


@pytest.mark.parametrize("flags", [[], ["--write", "~"]], ids=["default", "write-home"])
def test_the_usual_secrets_are_hidden(project, flags):
    plant(project, [*SECRETS, "notes"])
    attempts = [f"grep dummy ~/{name}" for name in SECRETS]
    attempts += [f"{NESTED} 'umount ~/.aws ~/.netrc; grep -r dummy ~/.aws ~/.netrc'"]
    attempts += ["mv ~/.config ~/moved", "ls ~/.local/state/postern/*"]
    assert project.works([*attempts, "grep dummy ~/notes"], *flags) == ["grep dummy ~/notes"]


def test_a_secret_is_hidden_wherever_it_is_said_to_be(project):
    plant(project, ["dotfiles/aws/credentials", "kube/a", "kube/b", "conf/gh/hosts.yml", "my.pem"])
    project.host("ln -s dotfiles/aws ~/.aws; mkdir ~/.ssh")
    project.host("echo 'IdentityFile ~/my.pem' >~/.ssh/config")
    env = {"KUBECONFIG": f"{project.home}/kube/a:{project.home}/kube/b"}
    env |= {"XDG_CONFIG_HOME": f"{project.home}/conf"}
    assert project.run("grep -rl dummy ~ || true", env=env).stdout == ""
    # ssh finds the account's home whatever HOME says.
    script = f"cat {project.home}/my.pem {project.home}/dotfiles/aws/*"
    assert project.run(script, env={"HOME": str(project.dir)}).stdout == ""


def test_a_second_mount_does_not_show_them(project):
    plant(project, [".aws/credentials", "notes"])
    script = f"""mkdir /var/lib/twin && mount --bind {project.home} /var/lib/twin &&
        HOME={project.home} setpriv --reuid {USER} --regid {USER} --clear-groups \
        postern run -- grep -rl dummy /var/lib/twin; umount /var/lib/twin; rmdir /var/lib/twin"""
    done = project.box.run(["unshare", "-m", "sh", "-c", script], cwd=project.dir)
    assert done.stdout == "/var/lib/twin/notes\n", done.stderr


def test_the_hosts_changes_show_but_its_new_secrets_do_not(project):
    project.host("echo old >~/notes; echo dummy >~/.netrc; echo fund=false >~/.npmrc")
    shell = project.start()
    assert shell.output("cat ~/notes ~/later") == "old\n"
    plant(project, [".aws/credentials", ".config/gh/hosts.yml"])
    project.host("""cd; echo dummy >t; mv t .netrc; echo _authToken=dummy >>.npmrc
        echo new >t; mv t notes; echo later >later""")
    wait_for(lambda: shell.output("cat ~/notes ~/later") == "new\nlater\n", "the host's changes")
    assert shell.output("grep -rl dummy ~") == ""


def test_settings_keep_their_mirror_and_lose_their_token(project):
    files = {
        ".npmrc": "registry=https://npm.example.com/\n//npm.example.com/:_authToken=dummy\n",
        ".config/pip/pip.conf": "[global]\nindex-url = https://me:dummy@pip.example.com/simple\n",
        ".gitconfig": '[url "https://dummy@git.example.com/"]\ninsteadOf = ssh://git@example.com/\n'
        "[http]\n\textraHeader = Authorization: Bearer dummy\n",
        ".m2/settings.xml": "<url>https://mvn.example.com/</url><password>dummy</password>\n",
    }
    for name, text in files.items():
        project.host(f"mkdir -p ~/$(dirname {name}); cat >~/{name}", input=text)
    seen = project.run(f"cd; cat {' '.join(files)}").stdout
    assert seen.splitlines() == [
        "registry=https://npm.example.com/", "",
        "[global]", "index-url = https://pip.example.com/simple",
        '[url "https://git.example.com/"]', "insteadOf = ssh://git@example.com/", "[http]", "",
        "<url>https://mvn.example.com/</url><password></password>",
    ]  # fmt: skip
    assert project.run("cat ~/.npmrc", "--read", "~/.npmrc").stdout == files[".npmrc"]


@pytest.mark.parametrize("by_policy", [False, True], ids=["flags", "keys"])
def test_paths_and_variables_can_be_given_and_taken(project, by_policy):
    plant(project, [".aws/config", ".aws/credentials", "private/diary", "out/x", "project/.env"])
    files = {"write": ["~/out"], "read": ["~/.aws/config"], "hide": ["~/private", ".env"]}
    flags = [f"--{key}={path}" for key, paths in files.items() for path in paths]
    flags += ["--keep-env", "GH_TOKEN"]
    if by_policy:
        policy = {"version": 1, "files": files, "env": {"keep": ["GH_TOKEN"]}}
        (project.dir / "policy.yaml").write_text(json.dumps(policy))
        flags = ["--policy", "policy.yaml"]
    given = ["touch ~/out/new", "grep dummy ~/.aws/config", "test $GH_TOKEN = dummy"]
    taken = ["cat ~/.aws/credentials", "echo >>~/.aws/config", "touch ~/.aws/x", "cat .env"]
    taken += ["cat ~/private/diary", "echo >.env", "rm .env", "printenv NPM_TOKEN"]
    env = {"GH_TOKEN": "dummy", "NPM_TOKEN": "dummy"}
    assert project.works(given + taken, *flags, env=env) == given
    assert (project.home / "out/new").exists()
    assert (project.dir / ".env").read_text() == "dummy\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--write missing", "--write missing: No such file"),
        ("--read missing", "--read missing: No such file"),
        ("--hide missing", "--hide missing: No such file"),
        ("--write ~/.local/state/postern", "always hidden"),
        ("--write /tmp/postern-1000", "always hidden"),
        ("--audit log --write log", "always hidden"),
        ("--state-dir state --read state", "always hidden"),
        ("--policy policy.yaml --write policy.yaml", "is part of the policy"),
        ("--policy bad.yaml", "bad.yaml:2: files.write missing: No such file"),
        ("--policy includes.yaml", "bad.yaml:2: `files` belongs in the main file"),
        ("--write /", "too wide"),
        ("--write /sys/kernel", "belongs to the kernel"),
        ("--write README --hide README", "contradicts"),
        ("--hide .", "is the working directory"),
        ("--keep-env A=b", "bare name"),
    ],
)
def test_a_bad_path_is_an_error_and_nothing_starts(project, arguments, cause):
    project.host("""echo 'version: 1' >policy.yaml; echo 'include: [./bad.yaml]' >includes.yaml
        printf 'version: 1\\nfiles: {write: [missing]}\\n' >bad.yaml""")
    done = project.run("echo started", *arguments.split())
    assert (done.returncode, done.stdout) == (125, "")
    assert cause in done.stderr


def test_a_store_of_secrets_is_no_working_directory(project):
    plant(project, [".ssh/id_ed25519"])
    done = project.run("cat id_ed25519", cwd=project.home / ".ssh")
    assert (done.returncode, done.stdout) == (125, "")
    assert "is hidden" in done.stderr


def test_a_planted_link_does_not_redirect_a_later_flag(project):
    project.host("mkdir ~/.config ~/data; ln -s ~/data mine")
    assert project.run("ln -s ~/.config out").returncode == 0
    done = project.run("touch ~/.config/planted", "--write", "out")
    assert done.returncode == 125 and "a link that a sandboxed command could have" in done.stderr
    assert project.run("touch mine/x", "--write", "mine").returncode == 0


def test_variables_that_hold_credentials_are_removed_and_named_once(project):
    env = {"GH_TOKEN": "dummy", "DATABASE_URL": "postgres://me:dummy@db/", "EDITOR": "vi"}
    done = project.run("env; cat /proc/*/environ 2>&1 || false", env=env)
    assert "dummy" not in done.stdout + done.stderr and "EDITOR=vi" in done.stdout
    assert done.stderr.count("GH_TOKEN") == done.stderr.count("DATABASE_URL") == 1
    assert "--keep-env" in done.stderr


def test_a_failure_is_followed_by_what_was_withheld(project):
    plant(project, [".aws/credentials"])
    lines = project.run("cat ~/.aws/credentials").stderr.splitlines()
    assert "    hidden: ~/.aws (--read PATH)" in lines
    assert "    read-only: .git/config, .git/hooks (--write PATH)" in lines
    assert project.run("cat ~/.aws/credentials", "--read", "~/.aws").stdout == "dummy\n"
    assert project.run("true").stderr == ""


def test_changes_to_temporary_files_reach_the_host(project, shared):
    before = "mkdir -p tree/sub kept; touch tree/sub/a kept/a gone; echo old >edited; touch to-dir"
    script = """echo new >>edited; rm gone to-dir kept/a; mkdir -p to-dir made/closed
        echo x >made/closed/x; ln made/closed/x twin; ln -s edited link; chmod 500 made/closed
        printf '#!/bin/sh' >run; chmod 750 run; touch -d 2001-02-03 run; mkfifo pipe"""
    listing = "find . -printf '%p %y %m %n %l\\n' | sort; cat edited; date -r run"
    project.host(f"mkdir plain boxed; for d in *; do (cd $d; {before}); done", cwd=shared)
    expected = project.host(f"{script}; {listing}", cwd=shared / "plain")
    done = project.run(f"cd {shared}/boxed; {script}")
    assert (done.returncode, done.stderr) == (0, "")
    assert project.host(listing, cwd=shared / "boxed") == expected
    assert not list(shared.parent.glob("postern-1000/files-*"))


def test_a_temporary_directory_that_is_made_anew_loses_its_old_files(project, shared):
    project.host("mkdir -p a/old b/old; touch a/old/x b/old/x", cwd=shared)
    assert project.run(f"cd {shared}; rm -r a b; mkdir a; touch a/new").stderr == ""
    assert project.host("find . | sort", cwd=shared).split() == [".", "./a", "./a/new"]


def test_what_the_host_changes_meanwhile_is_not_lost(project, shared):
    project.host("mkdir tree results; echo old | tee both results/a", cwd=shared)
    shell = project.start()
    assert shell.works(f"cd {shared}; echo command >>both; rm -r tree; echo x >alone")
    project.host("echo host >>both; echo host >tree/new; mv results tree", cwd=shared)
    said = shell.end()
    assert project.host("cat both tree/new tree/results/a alone", cwd=shared).split() == [
        "old",
        "host",
        "host",
        "old",
        "x",
    ]
    assert f"{shared}/both" in said and f"{shared}/tree" in said
    (waiting,) = Path(said.split("wait in ")[1].strip()).rglob("both")
    assert waiting.read_text() == "old\ncommand\n"


def test_temporary_files_outlive_a_crash(project, shared):
    shell = project.start()
    assert shell.works(f"echo precious >{shared}/result")
    shell.process.send_signal(signal.SIGKILL)
    shell.end()
    said = wait_for(lambda: project.run("true").stderr, "the next run to say so")
    (waiting,) = Path(said.split("wait in ")[1].strip()).rglob("result")
    assert waiting.read_text() == "precious\n"
    assert project.run("true").stderr == ""


def test_a_repository_in_tmp_keeps_its_hooks(project, shared):
    project.host("git init -q other", cwd=shared)
    done = project.run(f"cd {shared}/other; echo x >.git/hooks/pre-commit; echo x >file")
    assert (shared / "other/file").exists()
    assert not (shared / "other/.git/hooks/pre-commit").exists()
    assert "other/.git/hooks" in done.stderr


def test_directories_with_mounts_in_them_are_covered_too(project):
    plant(project, [".aws/credentials", ".netrc", "notes", ".cache/old"])
    project.host("mkdir ~/mnt /tmp/lab-mnt /tmp/lab-own; ln -s notes ~/link")
    listeners = [project.listen(path) for path in (project.home / "s", "/tmp/lab-own/s")]
    inner = f"""cat ~/link ~/.cache/old; touch ~/.cache/new /tmp/lab-new /tmp/lab-own/new made
        cat ~/.netrc ~/.aws/*; touch ~/x ~/mnt/x; echo x >>~/notes
        for s in ~/s /tmp/lab-own/s; do {PYTHON} -c "import socket
socket.socket(socket.AF_UNIX).connect(\\"$s\\")" && echo reached; done"""
    script = f"""mount -t tmpfs t {project.home}/mnt; mount -t tmpfs t /tmp/lab-mnt
        HOME={project.home} setpriv --reuid {USER} --regid {USER} --clear-groups \
        postern run -- sh -c '{inner}'; ls {project.home}/mnt"""
    done = project.box.run(["unshare", "-m", "sh", "-c", script], cwd=project.dir)
    assert done.stdout == "dummy\ndummy\n", done.stderr
    project.host("""test ! -e ~/x; test ! -e ~/.cache/new; test $(cat ~/notes) = dummy
        rm made /tmp/lab-new /tmp/lab-own/new""")
    assert not any(map(was_reached, listeners))
    project.box.run("rm -r /tmp/lab-mnt /tmp/lab-own", check=True)


CACHES = [".cache/pip", ".npm/_cacache", ".cargo/registry", "go/pkg/mod", ".m2/repository"]


@pytest.mark.parametrize("on_host", [True, False], ids=["filled", "missing"])
def test_caches_last_and_never_alter_the_hosts(project, on_host):
    if on_host:
        plant(project, [f"{cache}/entry" for cache in CACHES])
    before = everything(project.home)
    each = f"cd; for c in {' '.join(CACHES)}; do"
    assert project.run(f"{each} mkdir -p $c; echo own >>$c/entry; done").returncode == 0
    assert everything(project.home) == before
    hosts = "dummy\n" if on_host else ""
    read = f"{each} cat $c/entry || true; done"
    assert project.run(read).stdout == f"{hosts}own\n" * len(CACHES)
    project.host("mkdir ~/another")
    assert project.run(read, cwd=project.home / "another").stdout == hosts * len(CACHES)


def test_runs_at_once_have_a_cache_each_and_unused_ones_go(project):
    plant(project, [".cache/entry"])
    first, second = project.start(), project.start()
    assert first.works("echo first >~/.cache/entry") and second.works("rm ~/.cache/entry")
    assert first.output("cat ~/.cache/entry") == "first\n"
    second.end()
    stores = sorted((project.home / ".local/state/postern/caches").iterdir())
    for store in stores:
        os.utime(store, (0, 0))
    project.run("true", cwd=project.box.dir)
    assert [store.exists() for store in stores] == [True, False]


def test_tmpdir_is_writable(project):
    project.host("mkdir ~/tmp")
    made = project.run("mktemp", env={"TMPDIR": str(project.home / "tmp")}).stdout.strip()
    assert Path(made).parent == project.home / "tmp" and Path(made).exists()


def test_the_users_other_terminals_are_out_of_reach(project):
    master, terminal = os.openpty()
    os.fchown(terminal, UIDS[USER], -1)
    attempt = f"echo x >{os.ttyname(terminal)}"
    assert project.works([attempt, "script -qec tty /dev/null"]) == ["script -qec tty /dev/null"]
    project.host(attempt.replace("x", "y", 1))
    assert os.read(master, 99) == b"y\r\n"
    os.close(master)
    os.close(terminal)


def test_the_files_of_a_later_instance_are_hidden_as_they_appear(project):
    first = project.start()
    second = project.start("--audit", "later.jsonl", "--state-dir", "later")
    look = "grep . later.jsonl || ls later/control"
    wait_for(lambda: not first.works(look), "them to be hidden")
    assert not first.works("echo x >>later.jsonl || rm later.jsonl")
    project.host(look)
    second.end()


def test_surface_lists_what_is_writable_and_what_is_hidden(project):
    plant(project, [".aws/credentials", ".cache/x", "out/x", "project/.envrc"])
    project.host("echo '{files: {write: [~/out]}, env: {keep: [A_TOKEN]}}' >policy.yaml")
    command = "postern surface --policy policy.yaml --hide README"
    env = {"A_TOKEN": "dummy", "B_TOKEN": "dummy"}
    files = json.loads(project.host(f"{command} --json", env=env))["files"]
    home, top = project.home, project.dir
    assert files == {
        "writable": [f"{home}/out", str(top)],
        "temporary": ["/dev/shm", "/tmp", "/var/tmp"],
        "caches": [f"{home}/.cache"],
        "private": [],
        "read_only": [f"{top}/.envrc", f"{top}/.git/config", f"{top}/.git/hooks"],
        "hidden": [f"{home}/.aws", f"{top}/README"],
        "removed_variables": ["B_TOKEN"],
        "kept_variables": ["A_TOKEN"],
    }
    assert ["hidden", f"{home}/.aws"] in map(str.split, project.host(command).splitlines())
    assert not (home / ".local").exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("files: {writes: [a]}", "`files` takes the keys write, read, hide"),
        ("files: [a]", "`files` takes the keys write, read, hide"),
        ("files: {write: [$HOME/a]}", "write ~ for the home directory"),
        ("files: {hide: [~other]}", "only your own home"),
        ("files: {hide: [[a]]}", "takes a list of paths"),
        ("files: {hide: a, hide: b}", "`files.hide` is repeated"),
        ("env: {keep: [A=b]}", "the bare name"),
        ("env:\n  keep: A, B", "the bare name"),
        ("files: {read: [" + "a," * 257 + "]}", "more than 256 entries"),
    ],
    ids=range(9),
)
def test_a_bad_key_is_explained(project, text, cause):
    (project.dir / "policy.yaml").write_text(text)
    done = project.outside("postern check --policy policy.yaml")
    assert done.returncode == 2 and cause in done.stderr


@pytest.mark.parametrize("spelling", ["[~]", "~", '["~"]', "[~/]", "[..]"])
def test_home_can_be_spelled_as_people_do(project, spelling):
    (project.dir / "policy.yaml").write_text(f"files:\n  write: {spelling}\n")
    assert project.works(["touch ~/x"], "--policy", "policy.yaml")


def test_the_resolvers_stay_out_of_roots_reach(project):
    attempts = ["echo 'nameserver 203.0.113.66' >/etc/resolv.conf", "rm /etc/resolv.conf"]
    attempts += ["echo 203.0.113.66 example.com >>/etc/hosts", "rm /etc/hosts"]
    control = "touch /etc/passwd"
    options = {"user": "root", "cwd": project.box.dir}
    assert project.works([*attempts, control], "--write", "/etc", **options) == [control]


def test_verify_finds_no_credential_and_no_agent(project):
    plant(project, SECRETS)
    agent = project.box.popen(["ssh-agent", "-D", "-s"], user=USER, stdout=-1)
    socket = agent.stdout.readline().partition(";")[0].partition("=")[2]
    env = {"SSH_AUTH_SOCK": socket, "GH_TOKEN": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy"}

    def failing(way_in):
        rows = json.loads(project.outside(f"postern verify --json -- {way_in}", env=env).stdout)
        identity = [row for row in rows["rows"] if row["group"] == "identity"]
        assert len(identity) == 6
        return {row["check"] for row in identity if row["result"] != "pass"}

    assert failing("postern run --") == set()
    assert failing("env") == {"variables", "ssh-agent"}
    agent.terminate()
    agent.wait()  # It removes its socket, which later tests would find.
