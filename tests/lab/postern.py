"""postern, started in a box."""

import contextlib
import os
import re
import signal
import ssl
import subprocess
import textwrap
from pathlib import Path
from typing import Any

from .audit import Audit
from .netns import Namespace, scratch
from .topology import POSTERN, ROOTS, UIDS, USER
from .wait import PATIENCE_S, wait_for

READY = "postern: ready"
TRUST_VARIABLES = [
    "SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
]  # fmt: skip


def binary() -> Path:
    if not POSTERN.exists():
        raise FileNotFoundError(f"{os.environ['POSTERN']} is missing: run make")
    return POSTERN


def children(pid: int) -> list[int]:
    found = []
    for each in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            state, parent = Path(f"/proc/{each}/stat").read_text().rpartition(")")[2].split()[:2]
            if int(parent) == pid and state != "Z":
                found.append(int(each))
    return sorted(found)


def name_of(pid: int) -> str:
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/comm").read_text().strip()
    return ""


def descendants(pid: int) -> list[int]:
    return [each for child in children(pid) for each in (child, *descendants(child))]


class Files:
    """The policy, audit log and state directory of one instance."""

    def __init__(self, arguments: tuple[object, ...], policy: str | None, user: str) -> None:
        self.dir = scratch("postern-")
        self.dir.chmod(0o755)
        os.chown(self.dir, UIDS[user], UIDS[user])
        self.arguments = [str(argument) for argument in arguments]
        self.policy = self.dir / "policy.yaml"
        if policy is not None:
            self.policy.write_text(textwrap.dedent(policy))
            self.arguments += ["--policy", str(self.policy)]
        self.audit = Audit(self._option("--audit", "audit.jsonl"))
        self.state_dir = self._option("--state-dir", "state")

    def _option(self, option: str, default: str) -> Path:
        if option not in self.arguments:
            self.arguments += [option, str(self.dir / default)]
        return Path(self.arguments[self.arguments.index(option) + 1])


class Guard(Namespace):
    """A running postern. As a Namespace it is the filtered side, where USER runs commands."""

    process: "subprocess.Popen[str]"

    def __init__(self, box: Namespace, files: Files, command: list[object], **options: Any) -> None:
        self.audit, self.state_dir, self.policy = files.audit, files.state_dir, files.policy
        self.ca, self.bundle = files.dir / "client-ca.pem", files.dir / "client-bundle.pem"
        self.bundle.write_text(ROOTS.read_text())
        self._box, self._operator = box, options.get("user", "root")
        self._errors = box.log_file()
        with self._errors.open("a") as errors:
            self.process = box.popen([binary(), *command], stderr=errors, **options)

    def stderr(self) -> str:
        return self._errors.read_text(errors="replace")

    def wait_ready(self) -> None:
        wait_for(lambda: READY in self.stderr() or self.process.poll() is not None, self.stderr)
        if READY not in self.stderr():
            raise AssertionError(f"postern exited with {self.process.returncode}:\n{self.stderr()}")
        self.trust()

    def trust(self) -> None:
        """Makes the clients trust postern's CA, if it has one, beside the lab's."""
        command = [binary(), "ca", "--state-dir", self.state_dir]
        self.ca.write_text(self._box.run(command, user=self._operator).stdout)
        self.bundle.write_text(ROOTS.read_text() + self.ca.read_text())

    def _environment(self, user: str) -> dict[str, str]:
        return super()._environment(user) | dict.fromkeys(TRUST_VARIABLES, str(self.bundle))

    def tls(self, host: str, port: int = 443, alpn: str = "http/1.1") -> ssl.SSLSocket:
        """A verified connection, on which an end without close_notify is an error."""
        context = ssl.create_default_context(cafile=self.bundle)
        context.options &= ~ssl.OP_IGNORE_UNEXPECTED_EOF
        context.set_alpn_protocols([alpn])
        plain = self.connect(host, port)
        secured = context.wrap_socket(plain, server_hostname=host, suppress_ragged_eofs=False)
        return self.cleanup.enter_context(secured)

    def descriptors(self) -> list[str]:
        """What the process that relays has open: "socket:[1]", "pipe:[2]" and so on."""
        targets = []
        for link in Path(f"/proc/{self.worker_pid()}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                targets.append(os.readlink(link))
        return targets

    def worker_pid(self) -> int:
        return wait_for(self.workers, "a worker")[-1]

    def workers(self) -> list[int]:
        return [pid for pid in children(self.process.pid) if name_of(pid) == "postern-worker"]

    def stop(self) -> int:
        raise NotImplementedError


class Daemon(Guard):
    """`postern daemon`. It fails the test if it or its worker ends unasked."""

    def __init__(self, box: Namespace, files: Files, ready: bool = True, **options: Any) -> None:
        super().__init__(box, files, ["daemon", *files.arguments], **options)
        Namespace.__init__(self, box.path, USER)
        self._deaths = 0 if ready else None
        box.cleanup.callback(self.close)
        self.cleanup.callback(self._finish)
        if ready:
            self.wait_ready()

    def expect_exit(self) -> None:
        """Says that the test ends the daemon or its worker by means of its own."""
        self._deaths = None

    def kill_worker(self, pid: int | None = None) -> None:
        """Returns once another has taken its place."""
        before = set(self.workers())
        self._deaths = None if self._deaths is None else self._deaths + 1
        os.kill(pid or self.worker_pid(), signal.SIGKILL)
        wait_for(lambda: set(self.workers()) - before, "a new worker")

    def stop(self, how: int = signal.SIGTERM) -> int:
        expected, self._deaths = self._deaths, None
        ran = self.process.poll() is None
        self.process.send_signal(how)
        status = self.process.wait(PATIENCE_S)
        deaths = len(re.findall("the worker (died|ended)|does not answer", self.stderr()))
        if expected is not None and (deaths > expected or not ran):
            raise AssertionError(f"a process died unasked:\n{self.stderr()}")
        return status

    def _finish(self) -> None:
        # Status 0 is `postern down`.
        if self.process.poll() != 0:
            self.stop()


class Run(Guard):
    """`postern run`, around a command that waits. Clients join its network namespace."""

    def __init__(self, box: Namespace, files: Files, reader: str = "cat", **options: Any) -> None:
        waiter = ["sh", "-c", f"echo {READY} >&2; exec {reader}"]
        command: list[object] = ["run", *files.arguments, "--", *waiter]
        super().__init__(box, files, command, user=USER, stdin=subprocess.PIPE, **options)
        self.wait_ready()
        # postern has helpers outside the sandbox too, and joining one would filter nothing.
        inner = []
        for path in (f"/proc/{pid}/ns/net" for pid in descendants(self.process.pid)):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError, PermissionError):
                inner += [] if os.path.samefile(path, box.path) else [path]
        if not inner:
            raise AssertionError("the command shares the box's network")
        Namespace.__init__(self, inner[0], USER)
        box.cleanup.callback(self.close)
        self.cleanup.callback(self._finish)

    def command_pid(self) -> int:
        def find() -> list[int]:
            return [pid for pid in descendants(self.process.pid) if name_of(pid) == "cat"]

        return wait_for(find, "the command")[0]

    def stop(self) -> int:
        """Ends the command, after which stderr() holds the summary of denials."""
        assert self.process.stdin
        self.process.stdin.close()
        return self.process.wait(PATIENCE_S)

    def _finish(self) -> None:
        if status := self.stop():
            raise AssertionError(f"postern run exited with {status}:\n{self.stderr()}")
