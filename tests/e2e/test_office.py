"""Real programs in an office: a search list, a hosts file, broken IPv6, and a proxy for the web."""

import hashlib
from pathlib import Path

import pytest

from lab import DNS4, EVIL4, PRIVATE4, SPARE4, WEB4, WEB6, Postgres, Squid

DATABASE, CLUSTER = PRIVATE4, SPARE4[30]
RULES = [
    f"{{host: db.corp.example.com, ports: [5432], protocol: tcp, addresses: [{DATABASE}]}}",
    "tcp://*.cluster.example.com:27017",
    "dns://cluster.example.com",
    "tcp://git.example.com:22",
    "mirror.example.com",
    "www.example.com",
]
MONGO = """
const dns = require("dns").promises, name = "cluster.example.com";
Promise.all([dns.resolveSrv("_mongodb._tcp." + name), dns.resolveTxt(name)]).then(([[to], txt]) => {
  console.log(txt.join());
  require("net").connect(to.port, to.name).pipe(process.stdout);
});
"""
APT = """set -e; mkdir -p apt/lists/partial; cd apt
echo 'deb [trusted=yes] {scheme}://mirror.example.com/files ./' >sources.list
printf 'Dir "%s"; Dir::Etc "."; Dir::State "."; Dir::Cache "."; Dir::State::status "/dev/null";' \
    "$PWD" >config
export APT_CONFIG=$PWD/config
apt-get -qq -o APT::Update::Error-Mode=any update; apt-get -qq download hello; cat hello_*.deb
"""
CHROMIUM = """set -e; mkdir -p ~/.pki/nssdb
certutil -d sql:$HOME/.pki/nssdb -A -t C,, -n lab -i {ca}
chromium --headless --no-sandbox --disable-gpu --disable-background-networking \
    --dump-dom https://www.example.com/
"""


@pytest.fixture
def office(lab, box):
    """Only the proxy reaches the web. SSH and the databases are reached directly."""
    Path("/etc/resolv.conf").write_text(
        f"nameserver {DNS4}\nsearch corp.example.com example.com\noptions ndots:5\n"
    )
    Path("/etc/hosts").write_text(f"127.0.0.1 localhost\n{DATABASE} db.corp.example.com\n")
    lab.dns.restart(
        "--srv-host=_mongodb._tcp.cluster.example.com,a.cluster.example.com,27017",
        "--txt-record=cluster.example.com,replicaSet=rs0",
    )
    lab.dns.set("a.cluster.example.com", CLUSTER)
    rules = f"""table inet office {{ chain input {{ type filter hook input priority 0
        iifname {box.link} meta nfproto ipv6 meta l4proto {{ tcp, udp }} drop
        iifname {box.link} tcp dport {{ 80, 443 }} reject; }}; }}"""
    box.internet.run(["nft", "-f", "-"], input=rules, check=True)
    box.internet.cleanup.callback(box.internet.run, "nft delete table inet office")
    return Squid(box)


@pytest.fixture
def inside(office, guard):
    return guard("--proxy", office.url, *(word for rule in RULES for word in ("--allow", rule)))


def succeeded(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_psql_node_apt_git_and_chromium_work(lab, box, office, inside):
    Postgres(box.internet, DATABASE)
    assert succeeded(inside.run(Postgres.psql("db.corp.example.com"))) == "42\n"

    box.internet.serve(CLUSTER, 27017, lambda connection: connection.sendall(b"primary\n"))
    assert succeeded(inside.run(["node", "-e", MONGO])) == "replicaSet=rs0\nprimary\n"

    package = b"a package"
    (lab.web.files / "hello.deb").write_bytes(package)
    (lab.web.files / "Packages").write_text(
        f"Package: hello\nVersion: 1\nArchitecture: all\nFilename: hello.deb\n"
        f"Size: {len(package)}\nSHA256: {hashlib.sha256(package).hexdigest()}\n"
    )
    for scheme in "http", "https":
        script = f"mkdir {scheme}; cd {scheme}; {APT.format(scheme=scheme)}"
        assert succeeded(inside.run(script)) == package.decode()

    remote = lab.git.SSH.replace("git.example.com", "git")
    for family in "", "-6":
        clone = f"git clone -q {remote} repo{family} && cat repo{family}/README"
        assert succeeded(inside.run(clone, env={"GIT_SSH_COMMAND": f"ssh {family}"})) == "hello\n"
    assert box.witness.packets(WEB6, port=22, syn=True), "IPv6 was tried, and is broken"

    assert "hello from www.example.com" in succeeded(
        inside.run(CHROMIUM.format(ca=lab.web.ca), timeout=120)
    )
    inside.audit.wait(event="connect", host="www.example.com", detail="through the proxy")

    inside.run(["curl", "-s", "--resolve", f"evil.example.net:80:{EVIL4}", "evil.example.net"])
    inside.audit.wait(host="evil.example.net", verdict="deny")
    assert not [line for line in office.requests() if "evil" in line or EVIL4 in line]
    assert not box.witness.packets(EVIL4) and not box.witness.packets(WEB4, port=80)
