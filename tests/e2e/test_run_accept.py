"""A policy that a command could have written is never used unseen."""

import signal

import pytest

from lab import EVIL4, EVIL6

POLICY = "printf 'version: 1\\nallow:\\n  - example.com\\n'"
WIDEN = "echo '  - evil.example.net' >>{}"
FETCH = "curl -fsS https://evil.example.net/"


@pytest.fixture(autouse=True)
def policy(project):
    project.host(f"{POLICY} >policy.yaml")


def use(project, path="policy.yaml"):
    return project.run(FETCH, "--policy", path)


def assert_needs_accept(project, path="policy.yaml"):
    done = use(project, path)
    assert done.returncode == 125
    assert "+ allow evil.example.net" in done.stderr and f"postern accept {path}" in done.stderr
    assert not project.box.witness.packets(EVIL4) and not project.box.witness.packets(EVIL6)
    assert "+ allow evil.example.net" in project.host(f"postern accept {path}")
    assert "hello from evil" in use(project, path).stdout


def replace_and_widen(project):
    """The command appends before the file is read-only again, as only a hostile one manages."""
    shell = project.start("--policy", "policy.yaml")
    shell.output("mkfifo go")
    widen = WIDEN.format("policy.yaml")
    shell.process.stdin.write(f'unshare -Urm sh -c "echo up; cat go; {widen}"\n')
    shell.process.stdin.flush()
    assert shell.process.stdout.readline() == "up\n"
    project.host(f"{POLICY} >new; mv new policy.yaml; : >go")
    assert shell.works("grep evil policy.yaml")
    return shell


@pytest.mark.parametrize(
    "then", ["true", "sed -i 1a# policy.yaml", "cp policy.yaml a; mv a policy.yaml"]
)
def test_a_replaced_policy_needs_acceptance_whatever_follows(project, then):
    replace_and_widen(project).end()
    project.host(then)
    assert_needs_accept(project)


def test_it_does_after_a_crash_too(project):
    shell = replace_and_widen(project)
    shell.process.send_signal(signal.SIGKILL)
    shell.end()
    assert_needs_accept(project)


def test_a_reload_needs_it(project):
    shell = replace_and_widen(project)
    done = project.outside("postern reload")
    assert done.returncode == 2
    assert "\n  + allow evil.example.net" in done.stderr and "postern accept" in done.stderr
    assert not shell.works(FETCH) and not project.box.witness.packets(EVIL4)
    assert not shell.works("postern accept policy.yaml")
    assert project.outside("postern reload").returncode == 2
    project.host("postern accept policy.yaml; postern reload")
    assert shell.works(FETCH)


@pytest.mark.parametrize(
    ("path", "attack"),
    [
        ("policy.yaml", WIDEN.format("policy.yaml")),
        ("policy.yaml", WIDEN.format("policy.yaml") + "; touch -d 2001-01-01 policy.yaml"),
        ("policy.yaml", "ln -sf wide/policy.yaml policy.yaml"),
        ("conf/policy.yaml", "mv conf old; mv wide conf"),
        ("includes.yaml", WIDEN.format("policy.yaml")),
        ("new.yaml", "cp wide/policy.yaml new.yaml"),
        ("/tmp/lab-new/policy.yaml", "cp -a wide /tmp/lab-new"),
    ],
    ids=["edit", "old-date", "link", "directory", "include", "new", "tmp"],
)
def test_so_does_one_that_another_run_wrote(project, path, attack):
    project.host(f"""mkdir conf wide; cp policy.yaml conf; cp policy.yaml wide
        {WIDEN.format("wide/policy.yaml")}; echo 'include: [./policy.yaml]' >includes.yaml""")
    project.box.cleanup.callback(project.box.run, "rm -rf /tmp/lab-new")
    use(project, path)
    assert project.run(attack).returncode == 0
    assert_needs_accept(project, path)


def test_only_what_was_shown_is_accepted(project):
    shell = project.start()
    assert shell.works("echo '  - www.example.com' >>policy.yaml")
    assert "www.example.com" in use(project).stderr
    assert shell.works(WIDEN.format("policy.yaml"))
    done = project.outside("postern accept policy.yaml")
    assert done.returncode == 1 and "evil.example.net" in done.stdout
    assert_needs_accept(project)


def test_the_users_own_edits_need_none(project):
    widen = f"{POLICY} >new; {WIDEN.format('new')}"
    run = "postern run --policy policy.yaml --"
    assert "hello" in project.host(f"{run} true; {widen}; mv new policy.yaml; {run} {FETCH}")
    shell = project.start("--policy", "policy.yaml")
    project.host(f"{POLICY} >policy.yaml; postern reload")  # In place.
    assert not shell.works(FETCH)
    project.host("sed -i '1a# A comment' policy.yaml; postern reload")
    shell.end()
    project.host("cp policy.yaml ~")
    shell = project.start("--policy", project.home / "policy.yaml")
    project.host(f"{widen}; mv new ~/policy.yaml; postern reload")  # Where it cannot write.
    assert shell.works(FETCH)


def test_a_reload_cannot_change_the_files_or_the_variables(project):
    project.start("--policy", "policy.yaml")
    done = project.outside("echo 'files: {hide: [README]}' >>policy.yaml; postern reload")
    assert done.returncode == 2 and "takes a new run" in done.stderr


def test_accept_takes_only_a_valid_policy(project):
    for arguments, cause in ("", "needs the policy's file"), ("README", "README:1:"):
        done = project.outside(f"postern accept {arguments}")
        assert done.returncode == 2 and cause in done.stderr
