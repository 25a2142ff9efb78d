"""Help, usage errors, and the manual that describes them."""

import re

import pytest

from lab.topology import REPOSITORY


def test_version_is_one_line(box):
    assert re.fullmatch(r"postern \d+\.\d+\.\d+\n", box.postern("--version", check=True).stdout)


def test_the_manual_has_exactly_the_commands_and_options_of_the_help(box):
    manual = (REPOSITORY / "docs/commands.md").read_text()
    sections = dict(part.split("\n", 1) for part in manual.split("\n## ")[1:])
    overview = box.postern("--help", check=True).stdout
    assert list(sections) == re.findall(r"^  (\w+(?: \w+)?)  ", overview, re.M)
    for name, section in sections.items():
        text = box.postern(*name.split(), "--help", check=True).stdout
        assert box.postern("help", *name.split(), check=True).stdout == text
        assert f"    {text.splitlines()[0].removeprefix('Usage: ')}\n" in section
        examples = text.partition("For example:\n")[2].splitlines()
        assert examples and all(f"  {example}\n" in section for example in examples)
        if lender := re.search(r"It takes the options of `(\w+)`", section):
            section = sections[lender[1]].partition("| `--pods`")[0] + section
        documented = re.findall(r"^\| `(--.+?)` \|", section, re.M)
        assert [*documented, "--help"] == re.findall(r"^  (--\S+(?: \S+)?)  ", text, re.M)


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("", 2, "Usage: postern"),
        ("dameon", 2, "unknown command 'dameon'"),
        ("daemon", 2, "--all"),
        ("daemon --al", 2, "unknown option '--al'"),
        ("daemon --all=no", 2, "--all takes no value"),
        ("daemon --policy --all", 2, "--policy needs a value"),
        ("daemon --all --policy a --policy=b", 2, "--policy can be given only once"),
        ("daemon --all --resolver dns.example.com", 2, "expected an IP address"),
        ("daemon --all" + " --resolver 192.0.2.53" * 9, 2, "at most 8 times"),
        ("daemon --all --run-as stranger", 2, "no such user"),
        ("daemon --all --run-as 4294967295", 2, "no such user"),
        ("daemon --match-user stranger", 2, "no such user"),
        ("daemon --all --except-user stranger", 2, "no such user"),
        ("daemon --match-user agent --except-user other", 2, "goes with --all"),
        ("daemon --match-user agent --match-user agent", 2, "both make a sandbox named agent"),
        ("daemon --match-cgroup /", 2, "use --all"),
        ("daemon --match-cgroup a/../b", 2, "may not hold . or .."),
        ("daemon --match-cgroup " + "a/" * 17, 2, "more than 16 levels"),
        ("daemon --interface *", 2, "would match lo"),
        ("daemon --interface tap[0-9]", 2, "the beginning of one and a star"),
        ("daemon --interface t*p", 2, "the beginning of one and a star"),
        ("daemon --interface sixteen-letters-x", 2, "at most 15"),
        ("daemon --interface tap* --policy-dir /missing", 2, "No such file"),
        ("daemon --pods", 2, "--pods takes --policy-dir"),
        ("daemon --pods --all --policy-dir /", 2, "other selector"),
        ("daemon --all --credentials-dir /", 2, "goes with --pods"),
        ("cni install --state-dir state", 2, "absolute"),
        ("guard", 2, "--all"),
        ("status now", 2, "unexpected argument 'now'"),
        ("down --json", 2, "unknown option '--json'"),
        ("run --all -- true", 125, "unknown option '--all'"),
    ],
)
def test_a_usage_error_names_its_cause_and_changes_nothing(box, line, status, cause):
    done = box.postern(*line.split())
    assert (done.returncode, done.stdout) == (status, "")
    assert cause in done.stderr
    assert box.run("nft list tables", check=True).stdout == ""


def test_options_after_the_wrapped_command_are_that_commands(box):
    assert box.postern("run", "printf", "%s", "--help", user="agent").stdout == "--help"


def test_output_that_cannot_be_written_is_a_failure(box):
    assert box.run("postern --version >/dev/full").returncode == 1


@pytest.mark.parametrize(
    ("line", "text", "meant"),
    [
        ("statsu", "", "status"),
        ("run --alow example.com true", "", "--allow"),
        ("run -policy=a true", "", "--policy"),
        ("check --include githbu", "", "github"),
        ("check --allow anthropic", "", "--include anthropic"),
        ("check --allow {host: a.example.com, methods: [GTE]}", "", "GET"),
        ("check --policy p", "alow: [example.com]", "allow"),
        ("check --policy p", "allow: [{host: example.com, method: GET}]", "methods"),
        ("check --policy p", "limits: {uplaod: 1MB}", "upload"),
        ("check --policy p", "credentials: [{hots: example.com}]", "host"),
        ("check --policy p", "env: {kep: [A]}", "keep"),
    ],
)
def test_a_slip_is_refused_with_what_was_meant(box, line, text, meant):
    (box.dir / "p").write_text(text)
    done = box.postern(*line.split(maxsplit=2 if "{" in line else -1))
    assert done.returncode in (2, 125) and f"(did you mean {meant}?)" in done.stderr


def test_a_file_that_once_loaded_still_does_but_its_slips_are_named(box):
    text = "allow: [github, https://openai/, {host: example.com, methods: [PSOT, PROPFIND, LOCK]}]"
    (box.dir / "p").write_text(text)
    checked = box.postern("check", "--policy", "p")
    for done in checked, box.postern_run(command="true", policy=text):
        assert done.returncode == 0
        assert re.findall(r"did you mean (.*)\?", done.stderr) == ["`include: [github]`", "POST"]


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("run --profile", "claude-code"),
        ("profiles", "gemini"),
        ("run --include", "github"),
        ("run --keep-env", "MY_TOKEN"),
        ("surface --fail-on", "writes"),
        ("log --event", "request"),
        ("log --reason", "not-allowed"),
        ("log --format", "markdown"),
        ("approve --for", "run"),
    ],
)
def test_values_are_completed(box, line, offered):
    lines = box.postern("--complete", *line.split(), "", env={"MY_TOKEN": "secret"}).stdout
    assert offered in lines.splitlines() and "secret" not in lines
