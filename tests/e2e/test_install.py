"""`make install` and `make deb`: the program, its manual, its completion and its units."""

import os
import pty
import re
import shutil

import pytest

from e2e.installing import MACHINE, checkout, lend_package_database, make, output
from lab import EVIL4, wait_for
from lab.netns import scratch
from lab.topology import POSTERN, REPOSITORY, USER

BUILD_S = 600


def files(root):
    return {str(path.relative_to(root)) for path in root.rglob("*") if not path.is_dir()}


def options_by_command():
    listed = output(POSTERN, "--help").partition("Commands:\n")[2].partition("\n\n")[0]
    commands = re.findall(r"^  (\S+(?: [a-z]+)?)", listed, re.M)
    assert {"run", "daemon"} < set(commands)
    return {
        command: re.findall(r"^  (--\S+)", output(POSTERN, *command.split(), "--help"), re.M)
        for command in commands
    }


@pytest.fixture(scope="module")
def prefix(lab):
    installed = scratch("prefix-")
    make(checkout(), "install", f"PREFIX={installed}")
    return installed


def test_an_installation_and_a_package_filter_with_the_checkout_gone(box):
    lend_package_database()
    tree, installed, unpacked = checkout(), scratch("prefix-"), scratch("deb-")
    for target in ["install", f"PREFIX={installed}"], ["deb"]:
        command = ["make", "-j2", "-C", tree, "CFLAGS=-O0", *target]
        box.run(command, user=USER, timeout=BUILD_S, check=True)
    (package,) = tree.glob("build/postern_*.deb")
    assert re.search(r"\blibnftnl\d+ \(>= ", output("dpkg-deb", "--field", package, "Depends"))
    owners = {line.split()[1] for line in output("dpkg-deb", "--contents", package).splitlines()}
    assert owners == {"root/root"}
    output("dpkg-deb", "--extract", package, unpacked)
    shutil.rmtree(tree)

    for program in installed / "bin/postern", unpacked / "usr/bin/postern":
        policy = box.dir / "policy.yaml"
        policy.write_text("include: [github]\nallow: [example.com]\n")
        clients = f"curl -sS https://example.com/; curl -sS http://{EVIL4}/"
        done = box.run([program, "run", "--policy", policy, "--", "sh", "-c", clients], user=USER)
        assert "hello from example.com" in done.stdout, done.stderr
        assert f"denied {EVIL4}" in done.stderr
    assert not box.witness.packets(EVIL4)


def test_reinstalling_and_uninstalling_keep_the_configuration_and_nothing_else(lab):
    tree, stage = checkout(), scratch("stage with spaces-")
    make(tree, "install", f"DESTDIR={stage}")
    assert "usr/local/lib/systemd/system/postern.service" in files(stage)
    for name in files(stage) - {"usr/local/bin/postern"}:
        assert not re.search(rf"@[A-Z]+DIR@|{stage}", (stage / name).read_text()), name
    policy = stage / "etc/postern/policy.yaml"
    policy.write_text("allow: [example.com]\n")
    make(tree, "install", f"DESTDIR={stage}")
    make(tree, "uninstall", f"DESTDIR={stage}")
    assert policy.read_text() == "allow: [example.com]\n"
    kept = {"etc/postern/policy.yaml", "etc/default/postern", "etc/logrotate.d/postern"}
    assert files(stage) == kept


def render(page):
    return output(
        "groff", "-M", MACHINE / "etc/groff", "-man", "-ww", "-Tutf8", "-P-cbou", "-rLL=2000n", page
    )


def test_the_man_page_has_every_command_and_option(prefix):
    text = render(prefix / "share/man/man1/postern.1")
    for command, options in options_by_command().items():
        assert re.search(rf"^ +postern {command}\b", text, re.M)
        for option in options:
            assert re.search(rf"{option}(?![\w-])", text), option


@pytest.mark.parametrize(
    ("source", "page"), [("commands.md", "man1/postern.1"), ("policy.md", "man5/postern-policy.5")]
)
def test_a_man_page_keeps_every_code_span_and_no_markup(prefix, source, page):
    text = render(prefix / "share/man" / page)
    markdown = re.sub(
        r"^```.*?^```", "", (REPOSITORY / "docs" / source).read_text(), flags=re.M | re.S
    )
    spans = re.findall(r"`([^`]+)`", markdown.replace("\\|", "|"))
    assert spans
    for span in spans:
        assert " ".join(span.split()).lower() in " ".join(text.split()).lower()
    assert not re.search(r"`|\]\(|\|---", text)


SHELLS = {
    "bash": (
        ["bash", "--norc", "-i"],
        "source {}/share/bash-completion/completions/postern; bind 'set show-all-if-ambiguous on'",
    ),
    "zsh": (
        ["zsh", "-f", "-i"],
        "fpath+=({}/share/zsh/site-functions); autoload compinit; compinit -u -D; bindkey -e",
    ),
}


@pytest.fixture(params=SHELLS)
def press_tab(request, box, prefix):
    """Types a line and Tab into an interactive shell, and waits for it to show the words."""
    command, setup = SHELLS[request.param]
    (box.dir / "team.yaml").touch()
    (box.dir / "states").mkdir()
    terminal, far = pty.openpty()
    box.cleanup.callback(os.close, terminal)
    environment = {"TERM": "dumb", "COLUMNS": "200", "LINES": "200"}
    box.popen(["setsid", "--ctty", *command], stdin=far, stdout=far, stderr=far, env=environment,
              start_new_session=False)  # fmt: skip
    os.close(far)
    screen = box.dir / ".screen"
    with screen.open("w") as file:
        box.popen(["cat"], stdin=terminal, stdout=file)

    def type_in(keys, expected):
        start = screen.stat().st_size
        os.write(terminal, keys.encode())

        def shown():
            return re.sub(r".\x08|\x07", "", screen.read_bytes()[start:].decode())

        wait_for(lambda: all(word in shown() for word in expected), shown)

    def press(line, *expected):
        type_in(f"{line}\t", expected)
        type_in("\x15echo $((6 * 7))\n", ["42"])

    type_in(f"{setup.format(prefix)}; echo $((6 * 7))\n", ["42\r"])
    return press


def test_completion_offers_every_command_and_option(press_tab):
    commands = options_by_command()
    press_tab("postern ", *(command.split()[0] for command in commands))
    for command, options in commands.items():
        press_tab(f"postern {command} --", *options)


def test_completion_knows_values_and_the_wrapped_command(press_tab):
    press_tab("postern dae", "daemon")
    press_tab("postern run --policy te", "team.yaml")
    press_tab("postern run --observe --policy=te", "team.yaml")
    press_tab("postern status --state-dir st", "states/")
    press_tab("postern daemon --run-as age", "agent")
    press_tab("postern check --method DE", "DELETE")
    press_tab("postern run --allow example.com -- dpkg-shlib", "dpkg-shlibdeps")
    press_tab("postern run -- cat te", "team.yaml")
    press_tab("postern run --allow example.com:443 --obs", "--observe")
    press_tab("postern run cat te", "team.yaml")
    press_tab("postern log ver", "verify")
    press_tab("postern log verify te", "team.yaml")


def test_systemd_accepts_the_units(prefix):
    units = sorted(prefix.glob("lib/systemd/system/*"))
    assert len(units) == 2
    assert output("systemd-analyze", "verify", "--man=no", *units) == ""


def test_the_shipped_settings_filter_nothing_until_a_selector_is_set(box, prefix):
    settings = f". {prefix}/etc/default/postern"
    for command in "daemon", "guard":
        done = box.run(f"{settings}; postern {command} $POSTERN_SELECTORS $POSTERN_OPTIONS")
        assert done.returncode == 2
        assert "--all" in done.stderr, done.stderr
    assert box.run("nft list ruleset", check=True).stdout == ""
    denied = box.postern("check", "--policy", prefix / "etc/postern/policy.yaml", "example.com")
    assert denied.returncode == 1
