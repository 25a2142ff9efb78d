"""A hint is a flag to paste, and following it once makes the same command succeed."""

import json
import re
import shlex
from pathlib import Path

import pytest

from lab import DNS4, METADATA, PRIVATE4, SPARE4, WEB4, Postgres, Squid

PYTHON = "/usr/bin/python3"
MAIL = SPARE4[25]
HINT = r"^ +(--allow .*)"
ALTERNATIVE = r"^ +or, if [^:]*: (--allow .*)"
ANYWHERE = 'addresses: [0.0.0.0/0, "::/0"]'


def follow(box, command, *flags, pattern=HINT, **options):
    """Fails, pastes the one hint into a shell, and succeeds. Returns the hint and the output."""
    first = box.postern_run(*flags, command=command, **options)
    assert first.returncode != 0, first.stdout
    hints = re.findall(pattern, first.stderr, re.M)
    assert len(hints) == 1, first.stderr
    pasted = box.run(f"printf '%s\\n' {hints[0]}", check=True).stdout.splitlines()
    second = box.postern_run(*flags, *pasted, command=command, **options)
    assert second.returncode == 0, first.stderr + second.stderr
    assert not re.search("^postern: (?!warning)", second.stderr, re.M), second.stderr
    return hints[0], second.stdout


def curl(*arguments):
    return ["curl", "-fsS", "--max-time", "15", *arguments]


def search(*domains):
    Path("/etc/resolv.conf").write_text(f"nameserver {DNS4}\nsearch {' '.join(domains)}\n")


@pytest.fixture
def mailbox(box, lab):
    """The messages that an SMTP server at mail.example.com has taken. It speaks first."""
    messages = []

    def converse(connection):
        lines = connection.makefile("rb")
        connection.sendall(b"220 mail\r\n")
        for line in lines:
            if line.startswith(b"DATA"):
                connection.sendall(b"354 go on\r\n")
                messages.append(b"".join(iter(lines.readline, b".\r\n")))
            connection.sendall(b"221 bye\r\n" if line.startswith(b"QUIT") else b"250 ok\r\n")

    lab.dns.set("mail.example.com", MAIL)
    for port in 25, 2525:
        box.internet.serve(MAIL, port, converse)
    return messages


def send_mail(url):
    envelope = "--mail-from a@example.com --mail-rcpt b@example.com"
    return f"echo hello | curl -sS {envelope} -T - {url}"


@pytest.mark.parametrize(
    ("url", "flags", "hint"),
    [
        ("https://example.com/", [], "example.com"),
        ("https://example.com:8443/", [], "example.com:8443"),
        ("http://example.com/", ["--allow", "https://example.com"], "example.com"),
        (f"https://{WEB4}/", [], f"{WEB4}:443"),
    ],
)
def test_the_web(box, url, flags, hint):
    assert follow(box, curl(url), *flags)[0] == f"--allow {hint}"


@pytest.mark.parametrize("flags", [[], ["--allow", "git.example.com"]], ids=["lookup", "stream"])
def test_git_over_ssh(box, lab, flags):
    hint, output = follow(box, ["git", "ls-remote", lab.git.SSH], *flags)
    assert hint == "--allow tcp://git.example.com:22" and "refs/heads/main" in output


def test_git_over_ssh_to_a_host_with_rules_about_requests(box, lab):
    rule = "--allow", "{host: git.example.com, methods: [GET]}"
    command = ["git", "ls-remote", lab.git.SSH]
    follow(box, command, *rule, pattern="`(--allow .*)` would allow it, past")


def test_a_hint_keeps_what_a_wildcard_allowed(box, lab):
    command = f"git ls-remote {lab.git.HTTPS} && git ls-remote {lab.git.SSH}"
    hint, _ = follow(box, command, "--allow", "*.example.com")
    assert hint == "--allow tcp://git.example.com:22 --allow git.example.com"


def test_postgres(box, lab):
    server = Postgres(box.internet, WEB4, port=5433)
    host = "v4.example.com"
    denied = box.postern_run(command=server.psql(host))
    assert f"--allow tcp://{host}:5432\n" in denied.stderr
    assert not lab.dns.queries() and not box.witness.packets(WEB4)

    expected = (f"--allow tcp://{host}:5433", "42\n")
    assert follow(box, server.psql(host, "-p", "5433")) == expected
    assert follow(box, server.psql(host), env={"PGPORT": "5433"}) == expected
    assert follow(box, server.psql(host, "-p5433"), "--allow", f"{host}:5433") == expected
    assert server.connections() == 3


@pytest.mark.parametrize(("suffix", "port"), [("", 25), (":2525", 2525)])
def test_smtp(box, mailbox, suffix, port):
    hint, _ = follow(box, send_mail(f"smtp://mail.example.com{suffix}"))
    assert hint == f"--allow tcp://mail.example.com:{port}" and len(mailbox) == 1


def test_a_url_in_a_variable_gives_the_port_and_keeps_its_password(box, mailbox):
    script = "import smtplib; smtplib.SMTP('mail.example.com', 2525).quit()"
    env = {"RELAY": "smtp://mail.example.com:2525"}
    assert follow(box, [PYTHON, "-c", script], env=env)[0] == "--allow tcp://mail.example.com:2525"
    done = box.postern_run(command=[PYTHON, "-c", script, "smtp://me:hunter2@mail.example.com"])
    assert "--allow tcp://mail.example.com:25\n" in done.stderr
    assert "hunter2" not in done.stderr + done.audit.path.read_text()


def test_a_program_that_gives_no_clue_gets_a_flag_for_every_port(box, mailbox):
    command = [PYTHON, "-c", "import smtplib; smtplib.SMTP('mail.example.com', 2525).quit()"]
    hint, _ = follow(box, command, pattern=ALTERNATIVE)
    assert "ports: [1-65535], protocol: tcp" in hint


def test_a_lookup_alone(box):
    hint, output = follow(box, ["host", "-t", "A", "example.com"])
    assert hint == "--allow dns://example.com" and WEB4 in output


@pytest.mark.parametrize("flags", [["--allow", "internal.example.com"], ["--observe"]])
def test_a_private_address_is_named_once_it_is_known(box, flags):
    hint, _ = follow(box, curl("-4", "https://internal.example.com/"), *flags)
    assert PRIVATE4 in hint and "/0" not in hint


def test_a_private_name(box, lab):
    lab.dns.set("db.internal", PRIVATE4)
    server = Postgres(box.internet, PRIVATE4)
    rule = f"{{host: db.internal, ports: [5432], protocol: tcp, {ANYWHERE}}}"
    assert follow(box, server.psql("db.internal")) == (f"--allow '{rule}'", "42\n")
    # Nothing shows that a name under a public domain is private, until it is looked up.
    command = server.psql("internal.example.com")
    assert follow(box, command, pattern=ALTERNATIVE)[1] == "42\n"
    hint, _ = follow(box, command, "--allow", "tcp://internal.example.com:5432")
    assert hint == f"--allow {PRIVATE4}:5432"
    hint, _ = follow(box, command, "--observe")
    assert f"ports: [5432], protocol: tcp, addresses: [{PRIVATE4}]" in hint


def test_a_short_name(box, lab):
    search("a.example.com", "b.example.com")
    lab.dns.set("db.b.example.com", PRIVATE4)
    server = Postgres(box.internet, PRIVATE4)
    assert follow(box, server.psql("db"))[1] == "42\n"
    hint, _ = follow(box, server.psql("db"), "--allow", "tcp://db.b.example.com:5432")
    assert hint == f"--allow {PRIVATE4}:5432"


@pytest.mark.parametrize(("name", "ndots"), [("api", 1), ("api.default", 1), ("api.default", 5)])
def test_a_short_name_on_the_web(box, lab, name, ndots):
    search("a.example.com", "b.example.com")
    lab.dns.set(f"{name}.b.example.com", PRIVATE4)
    env = {"RES_OPTIONS": f"ndots:{ndots}"}
    assert "hello from" in follow(box, curl(f"http://{name}/"), env=env)[1]


@pytest.mark.parametrize("ndots", [1, 5])
def test_a_search_list_does_not_change_the_hint_for_a_full_name(box, lab, ndots):
    search("a.example.com", "example.com")
    command, env = ["git", "ls-remote", lab.git.SSH], {"RES_OPTIONS": f"ndots:{ndots}"}
    assert follow(box, command, env=env)[0] == "--allow tcp://git.example.com:22"


def test_a_name_in_the_hosts_file(box):
    Path("/etc/hosts").write_text(f"127.0.0.1 localhost\n{PRIVATE4} db.example.com\n")
    hint, output = follow(box, Postgres(box.internet, PRIVATE4).psql("db.example.com"))
    rule = f"{{host: db.example.com, ports: [5432], protocol: tcp, addresses: [{PRIVATE4}]}}"
    assert (hint, output) == (f"--allow '{rule}'", "42\n")


def test_a_loopback_port(box):
    server = Postgres(box, "127.0.0.1")
    assert follow(box, server.psql("localhost")) == ("--allow localhost:5432", "42\n")
    assert server.connections() == 1
    assert "--allow" not in box.postern_run(command=curl("http://localhost:81/")).stderr
    assert box.postern_run(command="curl -s http://localhost:5432/; true").stderr == ""


@pytest.mark.parametrize("address", [WEB4, PRIVATE4, "[2001:db8:1::10]"])
def test_the_hint_in_a_403(box, lab, address):
    lab.dns.set("wiki.example.com", address.strip("[]"))
    command = ["curl", "-s", "--resolve", f"wiki.example.com:8080:{address}"]
    command += ["http://wiki.example.com:8080/", f"http://{address}:8080/"]
    hints = re.findall("permit it with: (.*)", box.postern_run(command=command).stdout)
    assert len(hints) == 2 and not lab.web.log.records()
    for index, hint in enumerate(hints):
        one = [*command[:4], command[4 + index]]
        assert "hello from" in box.postern_run(*shlex.split(hint), command=one).stdout


@pytest.mark.parametrize("host", [METADATA, "metadata.example.com"])
def test_no_hint_leads_to_a_metadata_address(box, host):
    done = box.postern_run("--allow", "metadata.example.com", command=["curl", f"http://{host}/"])
    assert "may be a metadata service's" in done.stderr
    assert "--allow" not in (done.stdout + done.stderr).replace("rule:   --allow", "")
    assert not box.witness.packets(METADATA)


def test_a_workloads_text_stays_text(box):
    done = box.postern_run(command=["dig", "a\\027[2J'\\;id.example.com"])
    assert "postern: denied" in done.stderr
    assert "\x1b" not in done.stderr and "--allow" not in done.stderr


@pytest.mark.parametrize(
    ("url", "line", "cause"),
    [
        ("https://none.example.com/", "none.example.com", "no such name"),
        ("https://v4.example.com:81/", "v4.example.com:81", "Connection refused"),
        ("https://example.org:81/", "example.org:81", "Connection refused"),
        ("http://v4.example.com:81/", "v4.example.com:81", "Connection refused"),
        ("https://deep.odd.example.com/", "deep.odd.example.com:443", "upstream-certificate"),
    ],
)
def test_a_failure_comes_last_with_its_cause(box, lab, url, line, cause):
    lab.dns.set("deep.odd.example.com", WEB4)
    lab.dns.set("example.org", SPARE4[7])  # It is no sibling, and so is relayed.
    allow = ["none.example.com", "v4.example.com:81", "example.org:81"]
    allow += [{"host": "deep.odd.example.com", "methods": ["GET"]}]
    done = box.postern_run(command=curl(url), policy=json.dumps({"allow": allow}))
    summary = done.stderr[done.stderr.index("postern: ") :].splitlines()
    assert len(summary) == 3 and "the command failed" in summary[0], done.stderr
    assert summary[1].startswith(f"postern: could not reach {line} (")
    assert cause in summary[1] + summary[2]


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"login": "alice:secret"}, "407: it wants"), ({"rules": "http_access deny all"}, "403")],
)
def test_a_proxys_refusal_is_in_the_summary(box, options, cause):
    flags = "--allow", "example.com", "--proxy", Squid(box, **options).url
    command = "curl -s https://example.com/; curl -s http://example.com/"
    summary = box.postern_run(*flags, command=command).stderr
    for port in 443, 80:
        line = f"could not reach example.com:{port} .*\n +the proxy answered {cause}"
        assert re.search(line, summary), summary


def test_lookups_that_did_no_harm_are_left_out(box, lab):
    search("corp.example.com")
    lab.dns.set("example.com", WEB4, "fd99::5")  # Its AAAA is withheld.
    lab.dns.set("www.example.com", SPARE4[7], WEB4)  # Nothing listens at the first.
    command = "dig +short SRV _http._tcp.example.com; dig +short HTTPS example.com; "
    command += "getent hosts $(hostname); curl -fsS https://example.com/ https://www.example.com/"
    flags = "--allow", "example.com", "--allow", "www.example.com", "--allow", "*.corp.example.com"
    done = box.postern_run(*flags, command=command, env={"RES_OPTIONS": "ndots:5"})
    assert done.stdout.count("hello from") == 2 and done.stderr == ""
    assert ("A", "example.com.corp.example.com") in lab.dns.queries()
