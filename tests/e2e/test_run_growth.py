"""What a live run can gain: a port of the host's loopback, and its first inspected host."""

import pytest
from controlling import policy

from lab import USER, wait_for

PORT = 8123
FETCH = f"curl -fsS -m5 http://localhost:{PORT}/"
READ_ONLY = "{host: example.com, methods: [GET]}"
NODE = "node -e \"require('https').get('https://example.com/', r => r.pipe(process.stdout))\""


@pytest.fixture
def visits(box):
    seen = []

    def answer(connection):
        seen.append(connection.recv(1000))
        connection.sendall(b"HTTP/1.0 200 OK\r\n\r\nhost")

    box.serve("127.0.0.1", PORT, answer)
    return seen


def test_a_grant_forwards_a_loopback_port_until_it_ends(project, visits):
    shell = project.start("--allow", "example.com")
    assert not shell.works(FETCH) and not visits
    project.host(f"postern allow localhost:{PORT} --for 1h")
    assert shell.output(FETCH) == "host"
    assert shell.works("curl -f https://example.com/")
    project.host(f"postern allow localhost:{PORT} --for 1s")
    wait_for(lambda: "grant-expired" in project.host("postern log --json"), "the grant's end")
    assert not shell.works(FETCH) and len(visits) == 1
    own = f"busybox httpd -p {PORT} && curl -f http://127.0.0.1:{PORT}/README"
    assert shell.output(own) == "hello\n"


def test_a_reload_adds_both(lab, box, project, visits):
    path = project.home / "policy.yaml"
    project.host(f"cat >{path}", input=policy("example.com"))
    shell = project.start("--policy", path)
    wider = policy({"host": "example.com", "methods": ["GET"]}, f"localhost:{PORT}")
    project.host(f"cat >{path}; postern reload", input=wider)
    assert shell.output(FETCH) == "host"
    assert shell.works("curl -f https://example.com/")
    assert "hello from example.com" in shell.output(NODE)
    assert not shell.works("curl -f -T README https://example.com/files/late")
    assert not (lab.web.files / "late").exists()
    assert not shell.works("echo >>/etc/ssl/certs/ca-certificates.crt")


def test_a_grant_can_be_the_first_to_inspect(project):
    shell = project.start()
    project.host(f"postern allow '{READ_ONLY}' --for 1h")
    assert shell.works("curl -f https://example.com/")
    assert "method-not-allowed" in shell.output("curl -dx https://example.com/")


@pytest.mark.parametrize("option", [["--ask"], ["--profile", "codex"]])
def test_an_agent_trusts_the_ca_from_its_start(project, option):
    shell = project.start(*option)
    ca = project.host("postern ca")
    assert ca.splitlines()[1] in shell.output('cat "$NODE_EXTRA_CA_CERTS"')


def test_a_published_port_stays_the_commands_own(box, project):
    project.start("--publish", "9000:3000")
    refused = box.postern("allow", "localhost:3000", "--for", "1h", user=USER)
    assert refused.returncode == 2 and "is not the command's own" in refused.stderr
