"""A company's proxy."""

import shutil
from pathlib import Path

from .box import Box
from .netns import scratch
from .servers import await_port
from .topology import DNS4, DNS6, OTHER_USER, SPARE4
from .wait import wait_for

HELPERS = "/usr/lib/squid"

SETTINGS = """
cache_effective_user {user}
visible_hostname {name}
pid_filename none
cache_log /dev/null
logformat brief %rm %ru %>Hs %un
access_log {access_log}
cache deny all
cache_mem 0
client_db off
pinger_enable off
mime_table /dev/null
max_filedescriptors 4096
dns_nameservers {dns}
hosts_file none
{listen}
acl tunnelled port {ports}
http_access deny CONNECT !tunnelled
{rules}
http_access allow all
"""

LOGIN = f"""
auth_param basic program {HELPERS}/basic_ncsa_auth {{passwords}}
auth_param basic children 1
acl known proxy_auth REQUIRED
http_access deny !known
"""

RESIGN = f"""
sslcrtd_program {HELPERS}/security_file_certgen
sslcrtd_children 1
tls_outgoing_options cafile={{roots}}
acl first at_step SslBump1
ssl_bump peek first
ssl_bump bump all
"""

FENCE = """
table inet {link} {{
    chain input {{
        type filter hook input priority 0
        iifname != {link} accept
        ip daddr {address} accept
        meta l4proto icmpv6 accept
        {passing}
        reject
    }}
}}
"""


class Squid:
    """Squid on the box's internet, until the test ends. As by default, it tunnels to 443 only."""

    NAME, ADDRESS, PORT = "proxy.example.com", SPARE4[200], 3128

    def __init__(
        self,
        box: Box,
        *,
        tls: bool = False,
        login: str | None = None,
        resigns: bool = False,
        ports: str = "443",
        rules: str = "",
        logged: bool = True,
    ) -> None:
        """`login` is USER:PASSWORD. One that `resigns` does so with the root in `self.root`."""
        self._box, self.dir = box, scratch("squid-")
        box.cleanup.callback(shutil.rmtree, self.dir)
        self.url = f"{'https' if tls else 'http'}://{self.NAME}:{self.PORT}"
        self.root, self._log = self.dir / "root.pem", self.dir / "access.log"
        web = box.lab.web
        box.lab.dns.set(self.NAME, self.ADDRESS)

        listen = f"http_port {self.ADDRESS}:{self.PORT}"
        if tls:
            listen = f"https_port {self.ADDRESS}:{self.PORT} tls-cert={web.certificate}"
            listen += f" tls-key={web.key}"
        if resigns:
            listen += f" ssl-bump tls-cert={self.root} tls-key={self._make_root()}"
            rules += RESIGN.format(roots=web.ca)
        if login:
            rules = LOGIN.format(passwords=self._write_passwords(login)) + rules
        path = self.dir / "squid.conf"
        log = f"stdio:{self._log} brief" if logged else "none"
        names = {"user": OTHER_USER, "name": self.NAME, "dns": DNS4, "access_log": log}
        path.write_text(SETTINGS.format(**names, listen=listen, ports=ports, rules=rules))

        errors = box.log_file()
        with errors.open("a") as file:
            # The service's name keeps the shared memory of two Squids apart.
            command = ["squid", "-N", "-d1", "-n", box.link, "-f", path]
            self.process = box.internet.popen(command, stderr=file)
        await_port(box.internet, self.ADDRESS, self.PORT, errors)

    def _make_root(self) -> Path:
        script = """openssl req -x509 -newkey rsa:2048 -nodes -days 30 -subj '/CN=company root' \
            -keyout root.key -out root.pem -addext keyUsage=critical,keyCertSign"""
        self._box.run(script, cwd=self.dir, check=True)
        return self.dir / "root.key"

    def _write_passwords(self, login: str) -> Path:
        user, password = login.split(":", 1)
        hashed = self._box.run(["openssl", "passwd", "-apr1", password], check=True).stdout
        (self.dir / "passwords").write_text(f"{user}:{hashed}")
        return self.dir / "passwords"

    def only_way_out(
        self, *, dns: bool = True, direct: tuple[str, ...] = (), box: Box | None = None
    ) -> None:
        """The box now reaches only the proxy, the DNS servers if `dns`, and the `direct` hosts."""
        addresses = [*direct, *([DNS4, DNS6] if dns else [])]
        passing = "\n".join(f"{'ip6' if ':' in a else 'ip'} daddr {a} accept" for a in addresses)
        box = box or self._box
        internet, link = box.internet, box.link
        rules = FENCE.format(link=link, address=self.ADDRESS, passing=passing)
        internet.run(["nft", "-f", "-"], input=rules, check=True)
        internet.cleanup.callback(internet.run, ["nft", "delete", "table", "inet", link])

    def requests(self) -> list[str]:
        """Those that are over, as "METHOD TARGET STATUS USER"."""
        lines = self._log.read_text().splitlines()
        return [line for line in lines if " error:" not in line]

    def wait(self, start: str) -> str:
        found = wait_for(
            lambda: [line for line in self.requests() if line.startswith(start)],
            lambda: f"{start} in:\n{self._log.read_text()}",
        )
        return found[0]
