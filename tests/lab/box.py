"""The lab, and the boxes that it hands out."""

import itertools
import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

from .app import App
from .audit import Audit
from .netns import Command, Namespace, words
from .postern import Daemon, Files, Run, binary
from .seal import furnish, reset_etc
from .servers import Dns, Git, Ssh, Web
from .topology import DNS4, DNS6, HTTP1_ONLY, HTTP2_ONLY, ORIGINS, ROOT, SPARE6, UIDS, USER, home
from .wait import wait_for
from .witness import Tap, Witness

SELECTORS = {"--all", "--match-user", "--match-cgroup", "--interface", "--pods"}


class Lab:
    """The internet and its servers. One for each process, after seal()."""

    def __init__(self) -> None:
        furnish()
        reset_homes()
        self.internet = Namespace()
        addresses = [DNS4, DNS6, *ORIGINS, HTTP1_ONLY, HTTP2_ONLY, "198.51.100.1/24", *SPARE6]
        self.internet.ip("link set lo up", *(f"address add {a} dev lo" for a in addresses))
        self.tap = Tap(self.internet)
        self.dns = Dns(self.internet)
        self.git = Git(self.internet)
        self.web = Web(self.internet)
        Ssh(self.internet)
        self._numbers = itertools.count(1)
        self._app: App | None = None

    @property
    def app(self) -> App:
        """Started on first use."""
        self._app = self._app or App(self.internet, self.web)
        return self._app

    def box(self, ipv6: bool = True) -> "Box":
        """The caller closes it."""
        return Box(self, next(self._numbers), ipv6)

    def reset(self) -> None:
        """Undoes what a test may have changed, and empties the servers' logs."""
        reset_etc()
        reset_homes()
        for path in Path("/var/lib/postern"), Path("/run/postern"), *ROOT.glob("postern-*"):
            shutil.rmtree(path, ignore_errors=True)
        self.dns.reset()
        self.web.reset()
        if self._app:
            self._app.reset()


def reset_homes() -> None:
    for user, uid in UIDS.items():
        shutil.rmtree(home(user), ignore_errors=True)
        home(user).mkdir(parents=True)
        os.chown(home(user), uid, uid)


class Outcome(subprocess.CompletedProcess[Any]):
    """A finished `postern run`."""

    audit: Audit


class Box(Namespace):
    """A fresh machine, whose eth0 leads to the internet. Root runs its commands by default."""

    def __init__(self, lab: Lab, number: int, ipv6: bool) -> None:
        super().__init__()
        self.lab = lab
        net4, net6 = f"10.{200 + number // 256}.{number % 256}.", f"fd00:{number:x}::"
        self.gateway4, self.address4 = net4 + "1", net4 + "2"
        self.gateway6, self.address6 = net6 + "1", net6 + "2"
        self.link = f"box{number}"  # The internet's end of eth0.
        # The kernel is up to a second late with a link whose two ends have the same index.
        index = 1000 + number
        if not ipv6:
            self.sysctl("net.ipv6.conf.all.disable_ipv6", 1)
        # The internet as this box's test sees it: what is opened there ends with the box.
        self.internet = Namespace(lab.internet.path)
        self.cleanup.callback(self.internet.close)
        self.witness = Witness(lab.tap, index)
        self.cleanup.callback(self.witness.close)
        self.internet.ip(
            f"link add {self.link} index {index} type veth peer name eth0 netns {self.path}",
            f"address add {self.gateway4}/24 dev {self.link}",
            f"address add {self.gateway6}/64 dev {self.link}",
            f"link set {self.link} up",
        )
        lines = ["link set lo up", "link set eth0 up", f"address add {self.address4}/24 dev eth0"]
        lines += [f"route add default via {self.gateway4}"]
        if ipv6:
            lines += [f"address add {self.address6}/64 dev eth0"]
            lines += [f"route add default via {self.gateway6}"]
        self.ip(*lines)
        if ipv6:
            wait_for(lambda: _has_ipv6(self, "eth0") and _has_ipv6(self.internet, self.link), "v6")

    def daemon(self, *arguments: object, policy: str | None = None, **options: Any) -> Daemon:
        """Starts `postern daemon ARGUMENTS`, with --all unless they hold a selector."""
        if SELECTORS.isdisjoint(arguments):
            arguments = ("--all", *arguments)
        return Daemon(self, Files(arguments, policy, "root"), **options)

    def sandbox(self, *arguments: object, policy: str | None = None, **options: Any) -> Run:
        """Starts `postern run ARGUMENTS` as USER, and keeps it running."""
        return Run(self, Files(arguments, policy, USER), **options)

    def postern(self, *arguments: object, **options: Any) -> "subprocess.CompletedProcess[Any]":
        """Runs postern with just these arguments."""
        return self.run([binary(), *arguments], **options)

    def postern_run(
        self, *arguments: object, command: Command, policy: str | None = None, **options: Any
    ) -> Outcome:
        """Runs `postern run ARGUMENTS -- COMMAND` to its end, by default as USER."""
        files = Files(arguments, policy, options.setdefault("user", USER))
        done = self.postern("run", *files.arguments, "--", *words(command), **options)
        outcome = Outcome(done.args, done.returncode, done.stdout, done.stderr)
        outcome.audit = files.audit
        return outcome


def _has_ipv6(namespace: Namespace, link: str) -> bool:
    """Whether the link has its link-local address, and none that is still tentative."""
    table = namespace.call(Path("/proc/thread-self/net/if_inet6").read_text)
    rows = [row for row in map(str.split, table.splitlines()) if row[-1] == link]
    return len(rows) == 2 and not any(int(row[4], 16) & 0x40 for row in rows)
