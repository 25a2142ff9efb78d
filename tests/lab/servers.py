"""The internet's servers: dnsmasq, nginx and sshd."""

import hashlib
import os
import random
import re
import shutil
import signal
import socket
from pathlib import Path

from .audit import Audit
from .netns import Namespace, scratch
from .topology import (
    DNS4,
    DNS6,
    EVIL4,
    EVIL6,
    METADATA,
    NAMES,
    NAT64_NAME,
    ORIGINS,
    OTHER_USER,
    ROOT,
    ROOTS,
    UIDS,
    USER,
    WEB4,
    WEB6,
    bracket,
)
from .wait import wait_for

HERE = Path(__file__).parent
CERTIFIED = [
    "example.com", "*.example.com", "*.wild.example.com", "example.net", "*.example.net",
    "example.org", "*.example.org",
]  # fmt: skip


def await_port(internet: Namespace, address: str, port: int, log: Path) -> None:
    def accepts() -> bool:
        with internet.socket(socket.AF_INET) as probe:
            return probe.connect_ex((address, port)) == 0

    wait_for(accepts, lambda: f"{address}:{port}\n{log.read_text()}")


class Dns:
    """dnsmasq, which knows NAMES and *.wild.example.com, and says NXDOMAIN to the rest."""

    def __init__(self, internet: Namespace) -> None:
        self._internet = internet
        self._hosts = internet.dir / "hosts"
        self._log = internet.dir / "dnsmasq.log"
        self._log.touch()
        self._names = dict(NAMES)
        self._options: tuple[str, ...] = ()
        self._write_hosts()
        self.start()

    def start(self, *options: str) -> None:
        """Starts it after stop(), with more dnsmasq options, such as "--cname=a,b"."""
        self._options = options
        ttl = [] if any(o.startswith("--local-ttl") for o in options) else ["--local-ttl=60"]
        command = [
            "dnsmasq", "--keep-in-foreground", "--user=root", "--group=root", "--pid-file",
            "--conf-file=/dev/null", "--no-resolv", "--no-hosts",
            "--bind-interfaces", f"--listen-address={DNS4},{DNS6}", "--local=/#/",
            f"--addn-hosts={self._hosts}", "--log-queries", "--log-facility=-",
            f"--address=/wild.example.com/{WEB4}", f"--address=/wild.example.com/{WEB6}",
        ]  # fmt: skip
        loads = self._loads()

        def launch() -> None:
            with self._log.open("a") as log:
                self._process = self._internet.popen([*command, *ttl, *options], stderr=log)

        def serves() -> bool:
            # It gives up if an earlier box's link goes away while it lists the interfaces.
            if self._process.poll() is not None:
                launch()
            return self._loads() > loads

        launch()
        wait_for(serves, self._log.read_text)

    def stop(self) -> None:
        if self._process.poll() is None:
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def restart(self, *options: str) -> None:
        self.stop()
        self.start(*options)

    def set(self, name: str, *addresses: str) -> None:
        """Gives the name these addresses, until the test ends."""
        self._names[name] = list(addresses)
        self._reload()

    def queries(self) -> list[tuple[str, str]]:
        """The type and name of each question so far: ("A", "example.com")."""
        found = re.findall(r"query\[(\S+)\] (.*) from ", self._log.read_text(errors="replace"))
        return [question for question in found if question != ("AAAA", NAT64_NAME)]

    def reset(self) -> None:
        if self._options or self._process.poll() is not None:
            self.restart()
        if self._names != NAMES:
            self._names = dict(NAMES)
            self._reload()
        self._log.write_text("")

    def _write_hosts(self) -> None:
        lines = [f"{address} {name}\n" for name in self._names for address in self._names[name]]
        self._hosts.write_text("".join(lines))

    def _loads(self) -> int:
        return self._log.read_text(errors="replace").count(f"read {self._hosts}")

    def _reload(self) -> None:
        loads = self._loads()
        self._write_hosts()
        self._process.send_signal(signal.SIGHUP)
        wait_for(lambda: self._loads() > loads, "dnsmasq to read its hosts")


class Web:
    """nginx on every origin address; nginx.conf lists its paths."""

    def __init__(self, internet: Namespace) -> None:
        self.dir = scratch("web-")
        self.ca, self.certificate = self.dir / "ca.pem", self.dir / "server.pem"
        self.key = self.dir / "server.key"
        self.files = self.dir / "files"
        self.log = Audit(self.dir / "access.log")
        self.files.mkdir()
        self.files.chmod(0o777)
        download = random.Random(1).randbytes(4 << 20)
        (self.files / "download.bin").write_bytes(download)
        self.download_sha256 = hashlib.sha256(download).hexdigest()
        self._certify(internet)
        self._start(internet)

    def _certify(self, internet: Namespace) -> None:
        new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30"
        names = ",".join([f"DNS:{name}" for name in CERTIFIED] + [f"IP:{a}" for a in ORIGINS])
        script = f"""set -e
            {new} -subj '/CN=postern lab CA' -keyout ca.key -out ca.pem \
                -addext keyUsage=critical,keyCertSign
            {new} -subj /CN=example.com -keyout server.key -out server.pem \
                -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE \
                -addext 'subjectAltName={names}'
            cp ca.pem {ROOTS}"""
        internet.run(script, cwd=self.dir, check=True)

    def _start(self, internet: Namespace) -> None:
        ports = ["80", "8080", "443 ssl http2", "8443 ssl http2"]
        listen = [f"listen {bracket(a)}:{port} backlog=4096;\n" for a in ORIGINS for port in ports]
        (self.dir / "listen.conf").write_text("".join(listen))
        shutil.copy(HERE / "nginx.conf", self.dir)
        internet.popen(["fcgiwrap", "-c", "2", "-s", "unix:/tmp/lab/git/cgi.sock"], user="git")
        errors = internet.log_file()
        internet.popen(["nginx", "-p", self.dir, "-c", "nginx.conf", "-e", errors])
        await_port(internet, METADATA, 8443, errors)

    def reset(self) -> None:
        self.log.path.write_text("")


class Git:
    """One repository, whose README says hello. nginx serves it at /git/repo.git, sshd as well."""

    HTTPS = "https://git.example.com/git/repo.git"
    SSH = "git@git.example.com:/tmp/lab/git/repo.git"

    def __init__(self, internet: Namespace) -> None:
        self.dir = ROOT / "git"
        self.dir.mkdir()
        os.chown(self.dir, UIDS["git"], UIDS["git"])
        Path("/etc/gitconfig").write_text(
            "[user]\nname = lab\nemail = lab@example.com\n[init]\ndefaultBranch = main\n"
        )
        script = """set -e
            git init -q seed && echo hello > seed/README
            git -C seed add README && git -C seed commit -qm 'Say hello'
            git clone -q --bare -c http.receivepack=true seed repo.git"""
        internet.run(script, user="git", cwd=self.dir, check=True)


class Ssh:
    """sshd on port 22 of WEB and EVIL. Every user's ssh trusts it, and may log in as git."""

    def __init__(self, internet: Namespace) -> None:
        etc = Path("/etc/ssh")
        for name in "host_key", "client_key":
            internet.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", etc / name], check=True)
        (etc / "ssh_known_hosts").write_text("* " + (etc / "host_key.pub").read_text())
        (etc / "ssh_config").write_text(
            "BatchMode yes\nIdentityFile /etc/ssh/key_%u\nKexAlgorithms curve25519-sha256\n"
        )
        for user in "root", USER, OTHER_USER:
            os.chown(shutil.copy(etc / "client_key", etc / f"key_{user}"), UIDS[user], -1)
        (etc / "sshd_config").write_text(
            f"HostKey {etc}/host_key\nAuthorizedKeysFile {etc}/client_key.pub\n"
            "AllowUsers git\nStrictModes no\nPidFile none\nPasswordAuthentication no\n"
            + "".join(f"ListenAddress {address}\n" for address in (WEB4, WEB6, EVIL4, EVIL6))
        )
        Path("/run/sshd").mkdir()
        errors = internet.log_file()
        internet.popen(["/usr/sbin/sshd", "-D", "-E", errors])
        await_port(internet, WEB4, 22, errors)
