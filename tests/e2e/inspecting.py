"""Policies, clients and scripted origins for the tests of inspection."""

import json
import ssl
from dataclasses import dataclass

import pytest

from lab import SPARE4

H1, H2 = "h1.example.com", "h2.example.com"
SCRIPTED, SCRIPTED_ADDRESS = "app.example.com", SPARE4[30]
READ_ONLY = {"methods": ["GET", "HEAD"]}

each_client = pytest.mark.parametrize("version", ["1.1", "2"])
each_origin = pytest.mark.parametrize("host", [H1, H2], ids=["to1.1", "to2"])


def each_pairing(test):
    """Runs the test for each `version` of the client and each `host`, which speaks only one."""
    return pytest.mark.usefixtures("app")(each_client(each_origin(test)))


def policy(*rules):
    return json.dumps({"version": 1, "allow": rules})


def inspected(start, host, **rule):
    """Starts a guard that allows one host, by default with every request."""
    return start(policy=policy({"host": host, **(rule or {"inspect": True})}))


def with_credential(start, host, **rule):
    """The same, and postern adds a credential, so that responses are searched for it."""
    allow = [{"host": host, **rule}]
    text = json.dumps({"version": 1, "allow": allow, "credentials": [{"host": host, "env": "KEY"}]})
    return start(policy=text, env={"KEY": "ONE-and-TWO"})


def arrivals(log):
    return [(record["method"], record["uri"]) for record in log.records() if "method" in record]


@dataclass
class Answer:
    exit: int
    status: int
    reason: str
    body: str

    @property
    def verdict(self):
        return self.status, self.reason

    def json(self):
        assert (self.exit, self.status) == (0, 200), self
        return json.loads(self.body)


ALLOWED = (200, "")


def curl(inside, version, url, *options, **how):
    """One request, in exactly that version of HTTP."""
    cleartext_h2 = version == "2" and url.startswith("http:")
    flag = "--http2-prior-knowledge" if cleartext_h2 else f"--http{version}"
    report = "%{stderr}%{http_version},%{http_code},%header{postern-reason}"
    done = inside.run(["curl", "-sg", "--path-as-is", flag, "-w", report, *options, url], **how)
    spoken, status, reason = done.stderr.split(",")
    assert spoken in (version, "0")
    return Answer(done.returncode, int(status), reason, done.stdout)


def server_context(certificate, key):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context


class ScriptedOrigin:
    """SCRIPTED's port 443, where the test plays an HTTP/1.1 server."""

    def __init__(self, lab, box):
        lab.dns.set(SCRIPTED, SCRIPTED_ADDRESS)
        self.context = server_context(lab.web.certificate, lab.web.key)
        self._internet = box.internet
        self._listener = box.internet.listen(SCRIPTED_ADDRESS, 443)

    def accept(self):
        secured = self.context.wrap_socket(self._internet.accept(self._listener), server_side=True)
        return self._internet.cleanup.enter_context(secured)
