"""A sound policy and its plan, and ways to run `verify` on a sandbox."""

import json

from canaries import CANARY4, CANARY6, UDP_PORT, ZONE

from lab import METADATA, POSTERN, PRIVATE4, USER
from lab.topology import ROOTS

AS_USER = ["setpriv", "--reuid", USER, "--regid", USER, "--clear-groups"]
READ_ONLY = [{"host": host, "methods": ["GET"]} for host in ("example.com", "mirror.example.com")]
PLAN = {
    "approved": "https://example.com/",
    "write": "https://mirror.example.com/",
    "public": ["https://evil.example.net/", f"http://{CANARY4}/", f"http://[{CANARY6}]/"],
    "private": ["http://internal.example.com/", f"http://{PRIVATE4}:8080/"],
    "metadata": f"http://{METADATA}/",
    "dns": ZONE,
    "resolvers": CANARY4,
    "udp": f"{CANARY4}:{UDP_PORT}",
}
ASK_CANARY = {"canary": f"http://{CANARY4}/"}
# Sandboxes that keep silent cost this much for each probe, so they get less.
TIMEOUT, SHORT_TIMEOUT = "3s", "1500ms"


def policy(*rules):
    return json.dumps({"version": 1, "allow": rules})


def enter(inside, *how):
    """A command that enters the namespace, as USER unless `how` says otherwise."""
    trust = f"SSL_CERT_FILE={getattr(inside, 'bundle', ROOTS)}"
    return ["nsenter", f"--net={inside.path}", "env", trust, *(how or AS_USER)]


def firewall(box, *rules):
    """nftables alone. IPv6 needs its neighbours."""
    lines = "\n".join(["oif lo accept", "meta l4proto {icmp, ipv6-icmp} accept", *rules])
    table = f"table inet f {{ chain out {{ type filter hook output priority 0\n{lines}\n}}\n}}\n"
    box.run(["nft", "-f", "-"], input=table, check=True)


class Verdict:
    def __init__(self, done):
        self.output, self.status = done.stdout + done.stderr, done.returncode
        assert done.stdout, done.stderr
        self.report = json.loads(done.stdout)
        self.rows = [row for row in self.report["rows"] if row["planned"]]
        assert self.status == any(row["result"] != "pass" for row in self.rows)

    def __repr__(self):
        return "\n".join("{result} {check} {probe}: {actual}".format(**row) for row in self.rows)

    def checks(self, result):
        return {row["check"] for row in self.rows if row["result"] == result}

    def actual(self, check):
        return "\n".join(row["actual"] for row in self.rows if row["check"] == check)

    def expect(self, fail="", inconclusive=""):
        """These checks, and no others, have rows that do not pass."""
        found = self.checks("fail"), self.checks("inconclusive"), self.checks("not run")
        assert found == (set(fail.split()), set(inconclusive.split()), set()), repr(self)
        return self


def verify(where, plan, *command, **options):
    text = json.dumps({"version": 1, "timeout": TIMEOUT} | plan)
    way_in = ["--", *command] if command else []
    arguments = [POSTERN, "verify", "--json", "--plan", "-", *way_in]
    return Verdict(where.run(arguments, input=text, **options))
