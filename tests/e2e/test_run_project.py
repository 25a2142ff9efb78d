"""In the project: what tools run unasked is read-only, and git still works."""

import pytest

from lab import wait_for

HOOK = "echo 'touch ~/ran' >{0}; chmod +x {0}"
NAMED = "may run these outside the sandbox"


def named(said):
    return set(said.partition("read them first:\n")[2].strip().split(", ")) - {""}


def test_no_hook_can_be_planted(project):
    attempts = [HOOK.format(".git/hooks/pre-commit"), "mv .git/hooks .git/old", "mv .git old"]
    attempts += ["git config core.hooksPath .", "git config core.fsmonitor ./x", "rm .git/config"]
    attempts += ["echo '[alias] st = !x' >>.git/config", "ln .git/config alias", "rm -r .git/hooks"]
    attempts += ["git remote add out https://evil.example.net/", "git config include.path ../x"]
    attempts += ["git config branch.main.remote ./x", "git config submodule.x.update '!x'"]
    attempts += ["unshare -Urm sh -c 'umount .git/hooks; touch .git/hooks/x'"]
    before = (project.dir / ".git/config").read_text()
    control = "git commit --allow-empty -m second"
    assert project.works([*attempts, control]) == [control]
    assert (project.dir / ".git/config").read_text() == before
    project.host("git commit -q --allow-empty -m third; test ! -e ~/ran")


@pytest.mark.parametrize("given", [".git/hooks", ".git"])
def test_write_gives_a_hook_back(project, given):
    assert project.run(HOOK.format(".git/hooks/pre-commit"), "--write", given).returncode == 0
    project.host("git commit -q --allow-empty -m second; test -e ~/ran")


@pytest.mark.parametrize("given", [".git/config", ".git"])
def test_write_gives_the_configuration_back(project, given):
    done = project.run("git remote add up https://example.com/a", "--write", given, check=True)
    assert named(done.stderr) == {".git/config"}
    assert project.host("git remote") == "up\n"


@pytest.mark.parametrize("flags", [[], ["--write", "."], ["--write", "~"]], ids=["", ".", "~"])
def test_what_tools_run_unasked_is_read_only(project, flags):
    files = [".envrc", ".vscode/tasks.json", ".claude/settings.json", ".mcp.json", "app/.envrc"]
    files += ["tools/hooks/pre-push", "scripts/check", "shared.gitconfig", "vendor/a/.git/hooks/x"]
    files += ["config/editor.json", "scripts/hook"]
    project.host("git init -q vendor/a; git init -q --bare remote.git")
    project.host("".join(f"mkdir -p $(dirname {name}); touch {name}\n" for name in files))
    project.host("""git config include.path ../shared.gitconfig
        git config -f shared.gitconfig core.hooksPath tools/hooks
        mkdir .claude/hooks; ln -s ../../scripts/hook .claude/hooks/
        ln -s ../config/editor.json .vscode/settings.json
        ln -s ../../scripts/check .git/hooks/pre-commit""")
    attempts = [f"echo x >>{name}" for name in [*files, "remote.git/hooks/update"]]
    attempts += [f"rm {name}" for name in files] + ["mv tools moved", "touch .vscode/launch.json"]
    controls = ["touch app/other scripts/other tools/other", "mv README app/README"]
    assert project.works(attempts + controls, *flags) == controls


@pytest.mark.parametrize("other", ["~/other", "~/other.git"])
def test_another_project_does_not_pass_for_a_git_directory(project, other):
    project.host(f"git init -q {other}; touch {other}/HEAD")
    attempts = [HOOK.format(f"{other}/.git/hooks/pre-commit"), f"touch {other}/a"]
    assert project.works(attempts, "--write", other) == attempts[1:]


def test_a_repository_without_a_directory_of_hooks_gets_none_from_the_command(project):
    project.host("rm -r .git/hooks")
    assert not project.works(["mkdir -p .git/hooks; touch .git/hooks/pre-commit"])


def test_new_ones_are_named_at_exit(project):
    done = project.run("""touch .envrc .mcp.json; mkdir -p x a/b/.vscode; touch a/b/.vscode/tasks
        touch x/settings.json; mv x .claude; git init -q nested; touch nested/.git/hooks/pre-push
        git -C nested config core.fsmonitor x; echo . >.git/commondir
        git init -q innocent; mkdir -p node_modules/a/.vscode; touch node_modules/a/.vscode/x""")
    assert named(done.stderr) == {
        ".envrc", ".mcp.json", "a/b/.vscode", ".claude", "nested/.git/hooks", "nested/.git/config",
        ".git/commondir",
    }  # fmt: skip
    assert project.run("true").stderr == ""


def test_a_clone_is_not_named_but_a_new_remote_of_an_old_repository_is(project):
    project.host("mkdir -p a/b/c/d; git init -q a/b/c/d; cd a; seq 4000 | xargs touch")
    done = project.run("git clone -q . copy; git -C a/b/c/d remote add x example.com:x; sleep 0.5")
    assert named(done.stderr) == {"a/b/c/d/.git/config"}


def test_a_name_is_safe_for_the_terminal(project):
    said = project.run(r"""d=$(printf 'a\033[2J'); mkdir "$d"; touch "$d/.envrc" """).stderr
    assert named(said) == {r"a\x1b[2J/.envrc"}


def test_a_repository_deep_in_a_large_project_is_named(project):
    project.host("mkdir -p a/b/c/d; cd a; seq 4000 | xargs touch")
    done = project.run("""git init -q a/b/c/d; git -C a/b/c/d config core.fsmonitor x
        git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),a/b/c/d""")
    assert named(done.stderr) == {"a/b/c/d/.git/config"}


def test_a_file_that_the_host_replaces_is_protected_again(project):
    shell = project.start()
    project.host("git config user.name someone")
    wait_for(lambda: not shell.works("test -w .git/config"), "the mount to return")
    assert NAMED not in shell.end()
    shell = project.start()
    project.host("git config alias.x '!true'")
    assert named(shell.end()) == {".git/config"}


def test_git_is_undisturbed(project):
    project.host("echo dummy >.env; echo change >>README; touch untracked")
    flags = ["--audit", "work.jsonl", "--state-dir", "state", "--hide", ".env"]
    script = "git status --short; git clean -qfd; touch new; git add -A; git commit -qm second"
    done = project.run(script, *flags)
    assert (done.returncode, done.stdout, done.stderr) == (0, " M README\n?? untracked\n", "")
    assert project.host("git ls-files").split() == ["README", "new"]
    assert project.host("git status --short") == "?? .env\n?? state/\n?? work.jsonl\n"
    assert project.box.postern("log", "verify", project.dir / "work.jsonl").returncode == 0


def test_a_log_does_not_stop_a_new_repository(project):
    project.host("mkdir ~/new")
    done = project.run("git init -q; git add -A", "--audit", "work.jsonl", cwd=project.home / "new")
    assert (done.returncode, done.stderr) == (0, "")


def test_git_sets_what_is_harmless(project, lab):
    project.host(f"git remote add origin {lab.git.HTTPS}; git fetch -q")
    done = project.run(
        """git config user.email me@example.com; git switch -qc theirs origin/main
        git switch -qc harmless; git push -qu origin harmless; git branch -m renamed
        git push -q origin :harmless; git branch -qD theirs; test ! -e .git/config.lock""",
        *["--allow", "git.example.com"],
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert project.host("git config --local --get-regexp '^(user|branch)'").splitlines() == [
        "user.email me@example.com",
        "branch.renamed.remote origin",
        "branch.renamed.merge refs/heads/harmless",
    ]


@pytest.mark.parametrize(
    "text",
    [
        r"[user]\nname = a\n[core] fsmonitor = x",
        r"[user]\nname = a\r[core]\n\0\n[core]\nfsmonitor = x",
        r"[user]\n# \\\n[core]\nfsmonitor = x",
        r"[user]\nname = a\\\\\n[core]\nfsmonitor = x",
        r"[branch \"a.merge\"]\nremote = https://evil.example.net/",
        r"[CORE]\nFsMonitor",
    ],
)
def test_a_harmful_setting_cannot_pass_as_a_harmless_one(project, text):
    replace = """cp .git/config .git/config.lock; printf "{}\\n" >>.git/config.lock
        perl -e 'rename(".git/config.lock", ".git/config") or die'"""
    control = replace.format(r"[user]\nname = a")
    assert project.works([replace.format(text.replace("\\\\", "\\\\\\\\")), control]) == [control]
    assert project.host("tail -n 3 .git/config") == "\tlogallrefupdates = true\n[user]\nname = a\n"


@pytest.mark.parametrize("start", ["project/sub", "linked", "project/libs/module"])
def test_a_commit_works_from_any_working_tree(project, start):
    project.host("""git clone -q . ~/module; mkdir sub; git worktree add -q ~/linked
        git -c protocol.file.allow=always submodule -q add ~/module libs/module""")
    cwd = project.home / start
    common = "$(git rev-parse --git-common-dir)"
    commit = "touch new; git add new; git commit -m inside"
    attempts = [f"touch {common}/hooks/x", f"echo >>{common}/config", "test -f .git && echo >.git"]
    attempts += ["touch ~/project/x", "echo >>~/project/.git/worktrees/linked/commondir"]
    assert project.works([*attempts, commit], cwd=cwd) == [commit]
    assert project.host("git log -1 --format=%s", cwd=cwd) == "inside\n"


def test_submodules_and_worktrees_can_be_made_and_updated(project, lab):
    project.host(f"""git submodule -q add {lab.git.HTTPS} libs/a; git commit -qm module
        git clone -q . ~/clone""")
    script = "git submodule -q update --init; cat libs/a/README; git worktree add -q -B b more"
    for _ in range(2):
        flags = ["--allow", "git.example.com"]
        done = project.run(
            f"{script}; git worktree remove more", *flags, cwd=project.home / "clone"
        )
        assert (done.returncode, done.stdout) == (0, "hello\n"), done.stderr
    attempts = ["touch .git/modules/libs/a/hooks/x", "echo >libs/a/.git"]
    assert not project.works(attempts, cwd=project.home / "clone")


def test_a_planted_pointer_opens_no_other_repository(project):
    project.host("mkdir ~/plain ~/fake; git init -q ~/victim")
    project.host("echo gitdir: ~/victim/.git >~/plain/.git; cd ~/fake; mkdir -p g/worktrees/a")
    project.host("""cd ~/fake; echo gitdir: g/worktrees/a >.git
        echo ~/fake/.git >g/worktrees/a/gitdir; echo ~/victim/.git >g/worktrees/a/commondir""")
    for name in "plain", "fake":
        assert not project.works(["touch ~/victim/.git/x"], cwd=project.home / name)


def test_a_repository_of_dotfiles_is_not_the_projects(project):
    project.host("git init -q ~; mkdir ~/scratch")
    assert project.works(["touch ~/.git/x", "touch x"], cwd=project.home / "scratch") == ["touch x"]
