"""`postern run` confines files on a stock Debian: its kernel, its mounts, and a real home."""

import pytest

# Debian 12's tmpfs has no user attributes, without which an overlay cannot remove an old directory.
NEEDS_LINUX_6_6 = "made_anew or changes_meanwhile or temporary_files_reach_the_host"
AS_USER = ["runuser", "-u", "dev", "--", "env", "-i", "HOME=/home/dev", "PATH=/usr/local/bin:/bin"]


@pytest.fixture(scope="module")
def guest(boot_shared):
    made = boot_shared()
    made.put_postern()
    return made


def as_user(guest, script, **options):
    return guest.run([*AS_USER, "sh", "-ec", f"cd; {script}"], **options)


def test_a_users_first_run(guest):
    guest.run("useradd -m dev", check=True)
    prepare = """mkdir -p .ssh .cache /tmp/old/tree; echo dummy >.ssh/id_rsa; touch /tmp/old/tree/a
        git config --global user.name dev; git config --global user.email dev@example.com
        git init -q project"""
    as_user(guest, prepare, check=True)
    inside = """! touch ~/.bashrc; ! touch .git/hooks/pre-commit; ! cat ~/.ssh/id_rsa
        git commit -q --allow-empty -m inside; git config user.name other; echo own >~/.cache/x
        rm -r /tmp/old; mkdir /tmp/old; echo new >/tmp/old/b; ping -qc 1 127.0.0.1 >/dev/null
        bwrap --unshare-all --ro-bind / / --proc /proc --dev /dev echo nested"""
    done = as_user(guest, 'cd project; postern run -- sh -c "$(cat)"', input=inside)
    assert done.stdout == "nested\n" and "postern:" not in done.stderr, done.stderr
    assert done.stderr.count("Read-only file system") == 2
    after = """cd project; git log --format=%s; git config user.name; ls -A /tmp/old ~/.cache
        postern run -- cat ~/.cache/x"""
    seen = as_user(guest, after, check=True).stdout.split()
    assert seen == ["inside", "other", "/home/dev/.cache:", "/tmp/old:", "b", "own"]


@pytest.mark.parametrize(
    ("name", "chosen"),
    [
        ("files", f"not ({NEEDS_LINUX_6_6})"),
        ("project", ""),
        ("sockets", ""),
        ("accept", ""),
        ("tools", "bubblewrap or ssh or capabilities"),
    ],
)
def test_the_labs_tests_pass_there(guest, name, chosen):
    checkout = guest.put_checkout()
    pytest_ = f"python3 -m pytest -q --tb=short tests/e2e/test_run_{name}.py -k '{chosen}'"
    done = guest.run(f"cd {checkout} && POSTERN=/usr/local/bin/postern {pytest_}", timeout=1800)
    assert done.returncode == 0, done.stdout + done.stderr
