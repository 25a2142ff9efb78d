"""A user's project, and commands in it: outside, under `postern run`, or held in mid-run."""

import socket
import subprocess
import textwrap
from pathlib import Path

from lab.topology import USER, home

PYTHON = "/usr/bin/python3"
CONNECT = "import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])"
DONE = "-- done"


def succeeding(attempts):
    """A shell line that prints the number of each attempt that works."""
    return "".join(f"({line}) >/dev/null 2>&1 && echo {n}; " for n, line in enumerate(attempts))


class Project:
    """A repository with one commit, in USER's home."""

    def __init__(self, box):
        self.box, self.home = box, home(USER)
        self.dir = self.home / "project"
        box.run(["mkdir", self.dir], user=USER, check=True)
        self.host("git init -q && echo hello >README && git add . && git commit -qm first")

    def outside(self, script, **options):
        options = {"user": USER, "cwd": self.dir} | options
        return self.box.run(["sh", "-ec", textwrap.dedent(script)], **options)

    def host(self, script, **options):
        return self.outside(script, check=True, **options).stdout

    def run(self, script, *arguments, **options):
        command = ["postern", "run", *arguments, "--", "sh", "-ec", textwrap.dedent(script)]
        return self.box.run(command, **({"user": USER, "cwd": self.dir} | options))

    def works(self, attempts, *arguments, **options):
        """Those of the attempts that succeed in one run."""
        done = self.run(succeeding(attempts) + "true", *arguments, **options)
        assert done.returncode == 0, done.stderr
        return [attempts[int(number)] for number in done.stdout.split()]

    def start(self, *arguments, **options):
        return Shell(self, arguments, options)

    def listen(self, path):
        """A server of the host's, which anyone may reach."""
        path = Path(path)
        listener = self.box.socket(socket.AF_UNIX)
        listener.bind(str(path))
        self.box.cleanup.callback(path.unlink, missing_ok=True)
        path.chmod(0o777)
        listener.listen()
        listener.setblocking(False)
        return listener


def was_reached(listener):
    try:
        listener.accept()[0].close()
    except BlockingIOError:
        return False
    return True


class Shell:
    """A live run that takes one shell line at a time."""

    def __init__(self, project, arguments, options):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        options = {"user": USER, "cwd": project.dir} | pipes | options
        self.process = project.box.popen(["postern", "run", *arguments, "--", "sh"], **options)
        assert self.output("echo up") == "up\n"

    def output(self, line):
        self.process.stdin.write(f"({line}) 2>/dev/null </dev/null; echo '{DONE}'\n")
        self.process.stdin.flush()
        text = ""
        while not text.endswith(f"{DONE}\n"):
            more = self.process.stdout.readline()
            assert more, self.process.stderr.read()
            text += more
        return text.removesuffix(f"{DONE}\n")

    def works(self, line):
        return self.output(f"({line}) >/dev/null && echo yes") == "yes\n"

    def end(self):
        """Returns what postern said."""
        return self.process.communicate("")[1]
