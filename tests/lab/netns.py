"""A network namespace: sockets and processes in it, and their end."""

import contextlib
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from pathlib import Path
from socket import socket as Socket
from typing import Any, TypeVar

from . import kernel
from .seal import PATH
from .topology import ROOT, ROOTS, UIDS, home
from .wait import PATIENCE_S

T = TypeVar("T")
Command = str | Sequence[object]

CURRENT = "/proc/thread-self/ns/net"
SANITIZER_REPORT = re.compile(r"ERROR: \w+Sanitizer|Sanitizer has encountered|: runtime error: ")


def words(command: Command) -> list[str]:
    """A string is a shell line; anything else is a list of arguments."""
    return ["sh", "-c", command] if isinstance(command, str) else [str(word) for word in command]


def family(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def scratch(prefix: str) -> Path:
    """A new directory that every user can write to."""
    path = Path(tempfile.mkdtemp(prefix=prefix, dir=ROOT))
    path.chmod(0o777)
    return path


@contextlib.contextmanager
def _returning() -> Iterator[None]:
    origin = os.open(CURRENT, os.O_RDONLY)
    try:
        yield
    finally:
        kernel.setns(origin)
        os.close(origin)


class Namespace:
    """Owns the sockets and processes made through it; close() ends them."""

    def __init__(self, path: str | None = None, user: str = "root") -> None:
        """Opens the namespace at `path`, or makes one. `user` runs commands by default."""
        with _returning():
            if path is None:
                kernel.unshare(kernel.CLONE_NEWNET)
            self.descriptor = os.open(path or CURRENT, os.O_RDONLY)
        self.path = f"/proc/{os.getpid()}/fd/{self.descriptor}"
        self.user = user
        self.dir = scratch("work-")
        self.cleanup = contextlib.ExitStack()
        self.cleanup.callback(os.close, self.descriptor)
        self._logs = scratch("logs-")
        if path is None:
            self.sysctl("net.ipv6.conf.all.accept_dad", 0)
            self.sysctl("net.ipv6.conf.default.accept_dad", 0)

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Moves the calling thread in. Sockets, threads and processes made meanwhile stay in."""
        with _returning():
            kernel.setns(self.descriptor)
            yield

    def call(self, function: Callable[..., T], *arguments: Any, **options: Any) -> T:
        with self.entered():
            return function(*arguments, **options)

    def spawn(self, function: Callable[..., T], *arguments: Any) -> "Future[T]":
        """Calls the function in a thread of its own."""
        future: Future[T] = Future()

        def work() -> None:
            try:
                future.set_result(function(*arguments))
            except BaseException as error:
                future.set_exception(error)

        with self.entered():
            threading.Thread(target=work, daemon=True).start()
        return future

    def socket(self, domain: int, kind: int = socket.SOCK_STREAM, protocol: int = 0) -> Socket:
        with self.entered():
            made = self.cleanup.enter_context(Socket(domain, kind, protocol))
        made.settimeout(PATIENCE_S)
        return made

    def connect(self, host: str, port: int) -> Socket:
        """A TCP connection. A name is resolved from inside."""
        with self.entered():
            return self.cleanup.enter_context(socket.create_connection((host, port), PATIENCE_S))

    def listen(self, address: str, port: int = 0) -> Socket:
        listener = self.socket(family(address))
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((address, port))
        listener.listen(1024)
        # Unlike closing, this frees the port even while a thread waits in accept().
        self.cleanup.callback(_shut, listener)
        return listener

    def accept(self, listener: Socket) -> Socket:
        connection = self.cleanup.enter_context(listener.accept()[0])
        connection.settimeout(PATIENCE_S)
        return connection

    def serve(self, address: str, port: int, handler: Callable[[Socket], object]) -> int:
        """Calls the handler for each connection, in a thread, and closes it. Returns the port."""
        listener = self.listen(address, port)
        listener.settimeout(None)

        def handle(connection: Socket) -> None:
            with connection, contextlib.suppress(OSError):
                connection.settimeout(PATIENCE_S)
                handler(connection)

        def accept_all() -> None:
            with contextlib.suppress(OSError):
                while True:
                    threading.Thread(target=handle, args=listener.accept()[:1], daemon=True).start()

        self.spawn(accept_all)
        return int(listener.getsockname()[1])

    def sysctl(self, name: str, value: object) -> None:
        if not name.startswith("net."):
            raise ValueError(f"{name} belongs to the machine")
        with self.entered():
            Path("/proc/sys", name.replace(".", "/")).write_text(str(value))

    def ip(self, *lines: str) -> None:
        self.run(["ip", "-batch", "-"], input="\n".join(lines) + "\n", user="root", check=True)

    def _environment(self, user: str) -> dict[str, str]:
        return {
            "PATH": PATH,
            "HOME": str(home(user)),
            "USER": user,
            "LANG": "C.UTF-8",
            "NODE_EXTRA_CA_CERTS": str(ROOTS),
            "UBSAN_OPTIONS": "print_stacktrace=1",
        }

    def log_file(self) -> Path:
        """A new file, which close() searches for sanitizer reports."""
        descriptor, name = tempfile.mkstemp(dir=self._logs)
        os.close(descriptor)
        return Path(name)

    def popen(self, command: Command, **options: Any) -> "subprocess.Popen[Any]":
        """As subprocess.Popen, in text mode and a session of its own. `env` adds variables."""
        process = self._launch(command, **options)
        self.cleanup.callback(self._end, process)
        return process

    def _launch(
        self,
        command: Command,
        user: str | None = None,
        env: dict[str, str] | None = None,
        **options: Any,
    ) -> "subprocess.Popen[Any]":
        user = user or self.user
        environment = self._environment(user) | (env or {})
        with self.log_file().open("ab") as log, self.entered():
            defaults: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            defaults |= {"text": True, "cwd": self.dir, "start_new_session": True}
            if user != "root":
                defaults |= {"user": UIDS[user], "group": UIDS[user], "extra_groups": []}
            return subprocess.Popen(words(command), env=environment, **(defaults | options))

    def run(
        self,
        command: Command,
        input: str | bytes | None = None,
        check: bool = False,
        timeout: float = 2 * PATIENCE_S,
        **options: Any,
    ) -> "subprocess.CompletedProcess[Any]":
        """As subprocess.run, with the output captured and the options of popen()."""
        pipes = ["stdout", "stderr"] + ([] if input is None else ["stdin"])
        options = dict.fromkeys(pipes, subprocess.PIPE) | options
        process = self._launch(command, **options)
        # This may be another thread than the one that closes, so the pipes are left to it alone.
        self.cleanup.callback(_kill, process)
        try:
            out, err = process.communicate(input, timeout)
        except subprocess.TimeoutExpired:
            self._end(process)
            raise
        self._keep(out or "")
        self._keep(err or "")
        if check and process.returncode != 0:
            raise AssertionError(f"{shlex.join(words(command))}: {process.returncode}\n{out}{err}")
        return subprocess.CompletedProcess(process.args, process.returncode, out, err)

    def _keep(self, output: str | bytes) -> None:
        self.log_file().write_bytes(output.encode() if isinstance(output, str) else output)

    def _end(self, process: "subprocess.Popen[Any]") -> None:
        _kill(process)
        if process.stderr and not process.stderr.closed:
            os.set_blocking(process.stderr.fileno(), False)
            with contextlib.suppress(BlockingIOError):
                self._keep(os.read(process.stderr.fileno(), 1 << 16))
        for pipe in filter(None, (process.stdin, process.stdout, process.stderr)):
            with contextlib.suppress(BrokenPipeError):
                pipe.close()

    def close(self) -> None:
        self.cleanup.close()
        texts = [path.read_text(errors="replace") for path in self._logs.glob("*")]
        for directory in self.dir, self._logs:
            shutil.rmtree(directory, ignore_errors=True)
        if reports := list(filter(SANITIZER_REPORT.search, texts)):
            raise AssertionError("a sanitizer reported:\n" + "\n".join(reports))


def _kill(process: "subprocess.Popen[Any]") -> None:
    if process.poll() is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.wait()


def _shut(listener: Socket) -> None:
    with contextlib.suppress(OSError):
        listener.shutdown(socket.SHUT_RDWR)
