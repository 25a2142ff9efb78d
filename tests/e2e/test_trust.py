"""Clients trust the inspection CA with no set-up, and `run` keeps credentials from its command."""

import os
import ssl
import subprocess
from pathlib import Path

import pytest

from lab.topology import UIDS, USER, home

PYTHON = "/usr/bin/python3"
SYSTEM_BUNDLE = Path("/etc/ssl/certs/ca-certificates.crt")
PLACEHOLDER = "postern-placeholder-not-a-secret"
SECRET = "real-4f9c1d7e"
INSPECTED, UNTOUCHED = "example.com", "mirror.example.com"
URLS = f"https://{INSPECTED}/ https://{UNTOUCHED}/"
POLICY = f"""version: 1
allow: [{{host: {INSPECTED}, inspect: true}}, {UNTOUCHED}]
"""

SOURCES = {
    "get.go": """package main
import ("io"; "net/http"; "os")
func main() {
    for _, url := range os.Args[1:] {
        response, err := http.Get(url)
        if err != nil { panic(err) }
        io.Copy(os.Stdout, response.Body)
    }
}""",
    "Get.java": """public class Get {
    public static void main(String[] urls) throws Exception {
        for (String url : urls) new java.net.URL(url).openStream().transferTo(System.out);
    }
}""",
    "with_ssl.py": """import ssl, sys, urllib.request
context = ssl.create_default_context()
context.verify_flags |= ssl.VERIFY_X509_STRICT
for url in sys.argv[1:]:
    print(urllib.request.urlopen(url, context=context).read().decode())""",
    "with_requests.py": """import requests, sys
for url in sys.argv[1:]:
    print(requests.get(url).text)""",
    "get.mjs": """for (const url of process.argv.slice(2))
    console.log(await (await fetch(url)).text())""",
}
CLIENTS = {
    "curl": "curl -sS",
    "ssl": f"{PYTHON} with_ssl.py",
    "requests": f"{PYTHON} with_requests.py",
    "node": "node get.mjs",
    "go": "go run get.go",
    "java": "java -XX:TieredStopAtLevel=1 Get.java",
}


@pytest.fixture
def fetch(box):
    """Has a client get both hosts under `run`, and checks which of them postern read."""
    for name, text in SOURCES.items():
        (box.dir / name).write_text(text)

    def run(client, **options):
        command = f"{client} {URLS}"
        done = box.postern_run(policy=POLICY, command=command, timeout=120, **options)
        for host in INSPECTED, UNTOUCHED:
            assert f"hello from {host}" in done.stdout, done.stderr
        assert {record["host"] for record in done.audit.records(event="request")} == {INSPECTED}
        return done

    return run


@pytest.fixture
def other_root(box):
    """A root that has signed nothing."""
    box.run(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=other "
        "-keyout other.key -out other.pem",
        check=True,
    )
    return box.dir / "other.pem"


def certificates(text):
    end = "-----END CERTIFICATE-----"
    return [ssl.PEM_cert_to_DER_cert(part.strip() + "\n" + end) for part in text.split(end)[:-1]]


@pytest.mark.parametrize("client", CLIENTS)
def test_a_client_reaches_inspected_and_untouched_hosts(fetch, client):
    fetch(CLIENTS[client])


def test_git_clones_from_inspected_and_untouched_hosts(lab, box):
    for host in INSPECTED, UNTOUCHED:
        url = lab.git.HTTPS.replace("git.example.com", host)
        done = box.postern_run(policy=POLICY, command=f"git clone {url} {host}")
        assert done.returncode == 0, done.stderr
        assert bool(done.audit.records(event="request")) == (host == INSPECTED)


CERTUTIL = """export HOME=$(mktemp -d) && mkdir -p ~/.pki/nssdb
certutil -d sql:$HOME/.pki/nssdb -A -t C,, -n postern -i /run/postern-trust/ca.pem
"""


@pytest.mark.parametrize("step", ["", CERTUTIL], ids=["policy", "certutil"])
def test_chromium_trusts_the_ca(box, step):
    if step:
        Path("/etc/chromium").rename("/etc/chromium.away")
        box.cleanup.callback(Path("/etc/chromium.away").rename, "/etc/chromium")
    browser = "chromium --headless --no-sandbox --disable-gpu --disable-background-networking"
    command = f"{step}{browser} --dump-dom https://{INSPECTED}/"
    done = box.postern_run(policy=POLICY, command=command, timeout=120)
    assert f"hello from {INSPECTED}" in done.stdout, done.stderr
    assert done.audit.records(event="request", host=INSPECTED, verdict="allow")
    assert not Path("/etc/chromium/policies/managed/postern.json").exists()


@pytest.mark.parametrize("user", [USER, "root"])
def test_a_client_that_clears_its_environment_trusts_it_too(fetch, user):
    fetch("env -i /usr/bin/curl -sS", user=user)


def test_java_trusts_it_through_the_systems_store(lab, box, fetch):
    store = Path("/etc/ssl/certs/java/cacerts")
    store.parent.mkdir()
    box.cleanup.callback(subprocess.run, ["rm", "-r", store.parent], check=True)
    box.run(
        f"keytool -importcert -noprompt -file {lab.web.ca} -keystore {store} -storepass changeit",
        check=True,
    )
    fetch("env -u JAVA_TOOL_OPTIONS " + CLIENTS["java"])


@pytest.mark.parametrize("variable", ["NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE", "GIT_SSL_CAINFO"])
def test_the_callers_own_roots_stay_trusted_and_keys_stay_out(lab, box, other_root, variable):
    broken = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"
    text = broken + (box.dir / "other.key").read_text() + other_root.read_text() * 2
    (box.dir / "own.pem").write_text("\ufeff" + text, newline="\r\n")
    env = {variable: str(box.dir / "own.pem")}
    done = box.postern_run(policy=POLICY, command=f"cat ${variable}", env=env)
    found = certificates(done.stdout)
    assert len(found) == 3 and "KEY-" not in done.stdout
    assert set(found) > set(certificates(other_root.read_text() + lab.web.ca.read_text()))


@pytest.mark.parametrize("kind", ["JKS", "PKCS12"])
def test_the_callers_java_options_and_truststore_stay(box, fetch, other_root, kind):
    box.run(
        f"keytool -importcert -noprompt -file {other_root} -keystore 'own store' "
        f"-storetype {kind} -storepass own-password",
        check=True,
    )
    settings = {"": f"'{box.dir}/own store'", "Type": kind, "Password": "own-password"}
    options = " ".join(f"-Djavax.net.ssl.trustStore{k}={v}" for k, v in settings.items())
    done = fetch("cat $SSL_CERT_FILE; " + CLIENTS["java"], env={"JAVA_TOOL_OPTIONS": options})
    assert other_root.read_text() in done.stdout
    assert f"JAVA_TOOL_OPTIONS: {options} " in done.stderr


def test_the_files_are_read_only_and_leave_nothing_behind(box):
    before = SYSTEM_BUNDLE.read_bytes()
    command = f"""cd /run/postern-trust && ls && for file in * {SYSTEM_BUNDLE} new; do
        (echo >>$file || rm $file) 2>/dev/null && echo changed $file; done"""
    done = box.postern_run(policy=POLICY, command=command, user="root")
    assert done.stdout.split() == ["bundle.pem", "ca.pem", "chromium.json", "truststore.jks"]
    assert not Path("/run/postern-trust").exists() and SYSTEM_BUNDLE.read_bytes() == before
    done = box.postern_run("--expose", "/run", policy=POLICY, command="true", user="root")
    assert done.returncode == 125 and "a /run of the command's own" in done.stderr
    assert not Path("/run/postern-trust").exists()


def test_nothing_changes_where_nothing_is_inspected(box):
    command = f"env | grep -c postern-trust; cat {SYSTEM_BUNDLE}"
    done = box.postern_run("--allow", INSPECTED, command=command)
    assert done.stdout == "0\n" + SYSTEM_BUNDLE.read_text()


def test_the_daemon_writes_the_trust_directory_before_it_is_ready(lab, box):
    trust = box.dir / "shared/trust"
    daemon = box.daemon("--trust-dir", trust, policy=POLICY, umask=0o077)
    assert {path.stat().st_mode & 0o777 for path in trust.iterdir()} == {0o644}
    ca = certificates((trust / "ca.pem").read_text())
    bundle = certificates((trust / "bundle.pem").read_text())
    assert len(ca) == 1 and bundle == certificates(lab.web.ca.read_text()) + ca
    done = daemon.run(f"curl -sS --cacert {trust}/bundle.pem {URLS}", check=True)
    assert done.stdout.count("hello from") == 2
    listing = f"keytool -list -rfc -storepass changeit -keystore {trust}/truststore.jks"
    lines = box.run(f"{listing} | sed -n /BEGIN/,/END/p", check=True).stdout
    assert set(certificates(lines)) == set(bundle)


def test_the_trust_directory_follows_no_other_users_link(box):
    (box.dir / "victim").mkdir()
    (box.dir / "victim/file").write_text("untouched")
    (box.dir / "planted").symlink_to("victim")
    os.lchown(box.dir / "planted", UIDS[USER], -1)
    for path in "planted", "planted/below":
        done = box.postern("daemon", "--all", "--allow", INSPECTED, "--trust-dir", path)
        assert done.returncode == 1 and "another user's symbolic link" in done.stderr

    (box.dir / "trust").mkdir()
    (box.dir / "own").symlink_to("trust")
    for name in "bundle.pem", "ca.pem":
        (box.dir / "trust" / name).symlink_to("../victim/file")
    box.daemon("--trust-dir", box.dir / "own", "--allow", INSPECTED)
    assert len(certificates((box.dir / "trust/bundle.pem").read_text())) == 2
    assert [path.read_text() for path in (box.dir / "victim").iterdir()] == ["untouched"]


def with_credential(source):
    return POLICY + f"credentials: [{{host: {INSPECTED}, header: Authorization, {source}}}]\n"


@pytest.mark.parametrize("user", [USER, "root"])
def test_a_credentials_variable_holds_the_placeholder(box, user):
    command = """echo "$TOKEN|$COPY"; cat /proc/*/environ /proc/*/cmdline
        (exec </proc/1/mem) && echo opened"""
    env = {"TOKEN": SECRET, "COPY": f"Bearer {SECRET}."}
    policy = with_credential("env: TOKEN")
    done = box.postern_run(policy=policy, command=command, env=env, user=user)
    assert done.stdout.startswith(f"{PLACEHOLDER}|Bearer {PLACEHOLDER}.\n")
    assert f"\0TOKEN={PLACEHOLDER}\0" in "\0" + done.stdout.split("\n", 1)[1]
    assert SECRET not in done.stdout + done.stderr and not done.stdout.endswith("opened\n")


# How a host lays a credential out at secrets/token, and how it then rotates it.
ROTATIONS = {
    "in place": ("echo $OLD >token", "echo $NEW >token"),
    "renamed over": ("echo $OLD >token", "echo $NEW >next && mv next token"),
    "made anew": ("echo $OLD >token", "rm token && echo $NEW >token"),
    "kubernetes": (
        "mkdir ..1 && echo $OLD >..1/token && ln -s ..1 ..data && ln -s ..data/token token",
        "mkdir ..2 && echo $NEW >..2/token && ln -s ..2 ..next && mv -T ..next ..data && rm -r ..1",
    ),
}


@pytest.mark.parametrize("user", [USER, "root"])
@pytest.mark.parametrize("rotation", ROTATIONS)
def test_a_credentials_file_stays_hidden_when_it_is_rotated(box, rotation, user):
    lay_out, rotate = ROTATIONS[rotation]
    values = {"OLD": f"{SECRET}-old", "NEW": f"{SECRET}-new"}
    os.chown(box.dir, UIDS[user], -1)
    prepare = f"mkdir secrets && cd secrets && echo visible >other && {lay_out}"
    box.run(prepare, env=values, user=user, check=True)
    (box.dir / "policy.yaml").write_text(with_credential("file: secrets/token"))
    look = "cat secrets/token; find secrets -type f -exec cat {} +; echo end"
    tamper = "mv secrets moved || rm secrets/token || ln -sfn other secrets/token || echo kept"
    script = f"{look}; read go; {look}; {tamper}"
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command = ["postern", "run", "--policy", "policy.yaml", "--", "sh", "-c", script]
    process = box.popen(command, user=user, **pipes)
    assert [process.stdout.readline() for _ in range(2)] == ["visible\n", "end\n"]
    box.run(f"cd secrets && {rotate}", env=values, user=user, check=True)
    assert (box.dir / "secrets/token").read_text() == values["NEW"] + "\n"
    output, errors = process.communicate("\n", timeout=10)
    assert output == "visible\nend\nkept\n" and "warning" not in errors


@pytest.mark.parametrize("name", ["token", "link", "/tmp/lab-token"])
def test_a_file_that_a_rotation_would_show_is_refused(box, name):
    token = box.dir / name
    box.cleanup.callback(token.unlink)
    if name == "link":
        token.symlink_to(home(USER) / "token")
    token.write_text(SECRET)
    done = box.postern_run(policy=with_credential(f"file: {token}"), command="echo started")
    assert (done.returncode, done.stdout) == (125, "")
    assert "would not stay hidden" in done.stderr and "a directory of its own" in done.stderr


def test_a_file_at_home_stays_hidden_with_the_draft_that_replaces_it(project):
    project.host(f"echo {SECRET} >~/token; echo visible >~/other")
    (project.dir / "policy.yaml").write_text(with_credential(f"file: {project.home}/token"))
    shell = project.start("--policy", "policy.yaml")
    project.host(f"cd; echo {SECRET} >next; mv next token; echo {SECRET} >draft")
    assert shell.output("sleep 0.3; cat ~/other ~/token ~/draft") == "visible\n"


def test_no_second_name_or_descriptor_leads_to_the_file(box):
    token = box.dir / "secrets/token"
    token.parent.mkdir()
    token.write_text(SECRET)
    (box.dir / "policy.yaml").write_text(with_credential(f"file: {token}"))
    run = "postern run --policy policy.yaml"
    done = box.run(f"{run} --expose . -- sh -c 'cat {token} /dev/fd/7; echo ran' 7<{token}")
    assert done.stdout == "ran\n"
    done = box.run(f"{run} -- cat <{token}", user=USER)
    assert (done.returncode, done.stdout) == (125, "") and "is a credential" in done.stderr
    os.link(token, box.dir / "alias")
    done = box.run(f"{run} -- cat alias", user=USER)
    assert (done.returncode, done.stdout) == (125, "") and "another hard link" in done.stderr
