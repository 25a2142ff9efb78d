"""The operator's commands, and downloads that stand still in mid-stream."""

import functools
import hashlib
import json
import os
import pty
import re
import select
import socket
import struct
import subprocess

import pytest

from lab import MIRROR4, PATIENCE_S, WEB4, wait_for
from lab.postern import binary

SIZE = 32 << 20  # More than all the buffers on the way hold.
PAGE_S = 0.3  # The page of --metrics is written anew within this time.
CUT, KEPT = "example.com", "mirror.example.com"

# The rule for a host, and how curl fetches from it.
KINDS = {
    "tls": (lambda host: host, "https://{}", "--http1.1"),
    "inspected-1.1": (lambda host: {"host": host, "inspect": True}, "https://{}", "--http1.1"),
    "inspected-2": (lambda host: {"host": host, "inspect": True}, "https://{}", "--http2"),
    "http": (lambda host: host, "http://{}", "--http1.1"),
    "tcp": (lambda host: f"tcp://{host}:8080", "http://{}:8080", "--http1.1"),
    "address": (lambda host: f"{WEB4 if host == CUT else MIRROR4}:8080", "http://{}:8080", "-4"),
}
each_kind = pytest.mark.parametrize("kind", KINDS)


def policy(*allow, **more):
    return json.dumps({"version": 1, "allow": allow, **more})


def rule(kind, host):
    return KINDS[kind][0](host)


def operate(box, instance, *arguments, **options):
    return box.postern(*arguments, "--state-dir", instance.state_dir, **options)


def ask(box, instance, *arguments, **options):
    """Runs a command that must succeed, and returns its JSON."""
    return json.loads(operate(box, instance, *arguments, "--json", check=True, **options).stdout)


def frame(body):
    text = json.dumps(body).encode()
    return struct.pack("II", len(text), 0) + text


def send(namespace, instance, body=None):
    """A client of the control socket in `namespace`, which has sent any `body`."""
    client = namespace.socket(socket.AF_UNIX, socket.SOCK_STREAM)
    client.connect(str(instance.state_dir / "control"))
    if body:
        client.sendall(frame(body))
    return client


def receive(client):
    size, _ = struct.unpack("II", client.recv(8))
    return json.loads(client.recv(size))


def held(box, inside, count=1):
    """The requests that wait, once there are exactly that many."""

    def probe():
        requests = ask(box, inside, "approvals")
        return len(requests) == count and [requests]

    return wait_for(probe, f"{count} held requests")[0]


def reaches(inside, host, *options):
    return inside.run(["curl", "-fs", "-m5", *options, f"https://{host}/"]).returncode == 0


@functools.cache
def _big_file(directory):
    data = os.urandom(SIZE)
    return data, hashlib.sha256(data).digest()


class Download:
    """Has begun once it is made, and goes no further until it is finished."""

    def __init__(self, lab, inside, host, kind="tls"):
        data, self._digest = _big_file(lab.web.files)
        if not (lab.web.files / "paused").exists():
            (lab.web.files / "paused").write_bytes(data)
        _, base, option = KINDS[kind]
        url = base.format(host) + "/files/paused"
        if kind == "address":
            url = url.replace(host, WEB4 if host == CUT else MIRROR4)
        self._curl = inside.popen(["curl", "-fsS", option, url], stdout=subprocess.PIPE, text=False)
        self._first = self._curl.stdout.read(1)
        assert self._first

    def _finish(self):
        data = self._first + self._curl.stdout.read()
        return self._curl.wait(), data

    def assert_whole(self):
        status, data = self._finish()
        assert (status, hashlib.sha256(data).digest()) == (0, self._digest)

    def assert_cut(self):
        status, data = self._finish()
        assert status != 0
        assert len(data) < SIZE


class Prompt:
    """`approvals --watch`, on a terminal."""

    def __init__(self, box, *arguments):
        self._terminal, line = pty.openpty()
        box.cleanup.callback(os.close, self._terminal)
        words = [binary(), "approvals", "--watch", *arguments]
        self.process = box.popen(words, stdin=line, stdout=line, stderr=line)
        os.close(line)
        self._unread = ""
        self.expect("Waiting")

    def type(self, text):
        os.write(self._terminal, text.encode())

    def expect(self, pattern):
        while not (found := re.search(pattern, self._unread, re.S)):
            assert select.select([self._terminal], [], [], PATIENCE_S)[0], self._unread
            self._unread += os.read(self._terminal, 1 << 16).decode("ascii")
        self._unread = self._unread[found.end() :]
        return found
