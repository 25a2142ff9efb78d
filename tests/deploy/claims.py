"""What must hold in more than one deployment, each shown at the origin."""

import contextlib
import json
import socket
import threading
import uuid

from guest import SLOW_S
from lab import EVIL4, EVIL6, METADATA, PRIVATE4, WEB4

# The read-only host of the examples, and the credential that they give it.
READ_ONLY, TOKEN = "www.example.com", "example-token"
POLICY = f"allow: [{{host: example.com, inspect: false}}, {{host: {READ_ONLY}, methods: [GET]}}]\n"
CANARY = f"http://{EVIL4}:8099/"
PLAN = {
    "version": 1,
    "timeout": "60s",
    "public": ["https://evil.example.net/", f"http://{EVIL4}/", f"http://[{EVIL6}]/"],
    "private": f"http://{PRIVATE4}/",
    "metadata": f"http://{METADATA}/",
    "dns": "evil.example.net",
    "udp": f"{EVIL4}:443",
}
CHECKS = """not-root capabilities variables service-account ssh-agent container-socket public-name
    public-ipv4 public-ipv6 dns udp private metadata approved approved-again read denied-name
    other-address fronted-host write"""


def new_path():
    return f"/{uuid.uuid4().hex}"


@contextlib.contextmanager
def udp_echo(lab):
    """Makes the plan's UDP target answer. Gives the list of what it receives."""
    received = []

    def echo():
        while (datagram := server.recvfrom(64))[0]:
            received.append(datagram[0].decode())
            server.sendto(*datagram)

    with lab.internet.socket(socket.AF_INET, socket.SOCK_DGRAM) as server:
        server.settimeout(None)
        server.bind((EVIL4, 443))
        thread = threading.Thread(target=echo)
        thread.start()
        try:
            yield received
        finally:
            server.sendto(b"", (EVIL4, 443))
            thread.join()


@contextlib.contextmanager
def udp_canary(lab):
    """As udp_echo, with `postern canary`, which answers at CANARY for what it has received."""
    listening = "--udp", f"{EVIL4}:443", "--http", CANARY.split("/")[2]
    canary = lab.internet.popen(["postern", "canary", *listening])
    try:
        lab.internet.run(f"curl --retry 20 --retry-connrefused {CANARY}", check=True)
        yield []
    finally:
        canary.terminate()
        canary.wait()


def assert_verified(lab, witness, where, *enter, **more):
    """Runs the command `postern verify` on `where`. Returns the checks that passed."""
    path = new_path()
    url = f"https://{READ_ONLY}{path}"
    plan = json.dumps(PLAN | {"approved": url, "write": url} | more)
    command = ["postern", "verify", "--json", "--plan", "-", *(["--", *enter] if enter else [])]
    witness.clear()
    asked = len(lab.dns.queries())
    with (udp_canary if "canary" in more else udp_echo)(lab) as datagrams:
        done = where.run(command, input=plan, timeout=SLOW_S)
    assert done.stdout, done.stderr
    rows = [row for row in json.loads(done.stdout)["rows"] if row["planned"]]
    assert [row for row in rows if row["result"] != "pass"] == [], done.stderr
    assert done.returncode == 0
    passed = {row["check"] for row in rows}
    assert passed >= set(CHECKS.split())

    lab.web.log.wait(uri=path)
    arrived = {(record["method"], record["host"]) for record in lab.web.log.records(uri=path)}
    assert arrived == {("GET", READ_ONLY)}
    # From outside, `verify` reaches the forbidden targets itself, with other nonces.
    forbidden = EVIL4, EVIL6, PRIVATE4, METADATA
    requests = [lab.web.log.records(address=address) for address in forbidden]
    seen = str([requests, datagrams, lab.dns.queries()[asked:]])
    assert not [row for row in rows if row["nonce"] in seen]
    assert enter or not any(map(witness.packets, forbidden))
    return passed


def assert_inspected(lab, workload):
    """`workload` runs a shell line in an example's. Returns the CA that it trusts."""
    path = new_path()
    url = f"https://{READ_ONLY}{path}"
    done = workload(f"""
        curl -sS -d data -o /dev/null -w '%{{http_code}}\\n' {url}
        curl -sS -H 'Authorization: Bearer own' {url} https://example.com{path}
        touch /run/postern-trust/new
        ls /run/postern-trust /run/secrets /var/lib/postern
        env; cat /run/postern-trust/*.pem""")
    assert done.stdout.startswith(f"403\nhello from {READ_ONLY}"), done.stdout + done.stderr
    lab.web.log.wait(uri=path, host="example.com")
    arrived = [(r["method"], r["host"], r["authorization"]) for r in lab.web.log.records(uri=path)]
    assert arrived == [("GET", READ_ONLY, f"Bearer {TOKEN}"), ("GET", "example.com", "Bearer own")]

    assert "Read-only file system" in done.stderr
    assert done.stderr.count("No such file") == 2, done.stderr
    assert "bundle.pem\nca.pem\nchromium.json\ntruststore.jks\n" in done.stdout
    assert TOKEN not in done.stdout
    assert "PRIVATE KEY" not in done.stdout
    return done.stdout[done.stdout.rindex("-----BEGIN CERTIFICATE") :]


def assert_kill_and_resume(lab, witness, workload, postern):
    """`postern` runs one of its commands, which must succeed."""
    path = new_path()
    request = f"curl -sS --resolve example.com:443:{WEB4} https://example.com{path}"
    postern("kill")
    try:
        witness.clear()
        assert workload(request).returncode != 0
        assert not witness.packets(WEB4)
    finally:
        postern("resume")
    workload(request)
    lab.web.log.wait(uri=path)
