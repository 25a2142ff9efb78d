"""postern and its peers, each in a box of its own and with the same allowlist."""

import contextlib
import functools
import os
import select
import socket
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from lab import DNS4, SPARE4, Box, Daemon, Lab, Squid, wait_for
from lab.topology import UIDS

from .measure import Processes
from .nginx import STREAM_MODULE
from .traffic import Job, client_hello, dns_query, use_reno

HOST, ADDRESS = "bench.example.com", SPARE4[0]
# These two share an address, so that only the name can tell them apart.
CONTROL, DENIED, CONTROL_ADDRESS = "control.example.com", "denied.example.com", SPARE4[1]
FEW_RULES, MANY_RULES = 10, 100_000
PROXY_CLIENT, PROXIED = "client", "postern-proxied"
PEER_USER, PEER_PORT = "other", 3129

REDIRECT = f"""
table inet peer {{
    chain output {{
        type nat hook output priority -100
        meta skuid {UIDS[PEER_USER]} return
        meta l4proto PROTOCOL redirect to :{PEER_PORT}
    }}
}}
"""

HAPROXY = """
global
    nbthread 1
    user {user}
    maxconn {connections}
    maxpipes 64
    tune.pipesize 1048576
resolvers lab
    nameserver lab {dns}:53
    timeout resolve 60s
defaults
    mode tcp
    option splice-request
    option splice-response
    option tcp-smart-connect
    timeout connect 20s
    timeout client 1h
    timeout server 1h
frontend egress
    bind 127.0.0.1:{port}
    tcp-request inspect-delay 10s
    tcp-request content accept if {{ req.ssl_sni -i {names} }}
    tcp-request content reject
    use_backend %[req.ssl_sni,lower]
"""
HAPROXY_BACKEND = """
backend {name}
    server origin {name}:443 resolvers lab resolve-prefer ipv4
"""

NGINX = """
load_module {module};
daemon off;
user {user};
pid nginx.pid;
worker_processes 1;
events {{
    worker_connections {sockets};
    multi_accept on;
}}
stream {{
    resolver {dns} ipv6=off;
    map $ssl_preread_server_name $allowed {{ {entries} }}
    server {{
        listen 127.0.0.1:{port} backlog=4096;
        ssl_preread on;
        proxy_buffer_size 64k;
        proxy_pass $allowed:443;
    }}
}}
"""

SQUID = """
cache_effective_user {user}
visible_hostname peer.example.com
pid_filename none
cache_log /dev/null
access_log none
cache deny all
cache_mem 0
client_db off
pinger_enable off
mime_table /dev/null
max_filedescriptors {sockets}
dns_nameservers {dns}
# Squid does not start without a forward port.
http_port 127.0.0.1:3128
https_port 127.0.0.1:{port} intercept ssl-bump generate-host-certificates=off \
    tls-cert={web.certificate} tls-key={web.key}
acl first at_step SslBump1
acl allowed ssl::server_name {names}
http_access allow all
ssl_bump peek first
ssl_bump splice allowed
ssl_bump terminate all
"""


def allowlist(rules: int = FEW_RULES) -> list[str]:
    """The name that carries the load comes last."""
    return [*(f"host{n}.example.com" for n in range(rules - 2)), CONTROL, HOST]


@dataclass
class Contender:
    box: Box
    processes: Processes | None  # None for a direct connection.
    daemon: Daemon | None = None
    proxy: Squid | None = None  # Which the load addresses itself.

    def aim(self, job: Job) -> Job:
        return job.through(self.proxy.ADDRESS, self.proxy.PORT) if self.proxy else job

    def cpu_s(self) -> float:
        return self.processes.cpu_s() if self.processes else 0.0

    def clean(self) -> None:
        """Gives a turn an empty conntrack table."""
        netfilter, delete_all, request_and_ack = 12, 1 << 8 | 2, 5
        with self.box.socket(socket.AF_NETLINK, socket.SOCK_RAW, netfilter) as link:
            link.send(struct.pack("=IHH12x", 20, delete_all, request_and_ack))
            if error := -struct.unpack_from("=i", link.recv(4096), 16)[0]:
                raise OSError(error, "emptying conntrack")


class Peers:
    """Starts contenders. They share the last core, and the load has the others."""

    def __init__(self, lab: Lab, connections: int) -> None:
        self._lab = lab
        self.cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, self.cores[:-1] or self.cores)
        for name in allowlist():
            lab.dns.set(name, ADDRESS)
        for name in CONTROL, DENIED:
            lab.dns.set(name, CONTROL_ADDRESS)
        self._settings = {
            "user": PEER_USER, "port": PEER_PORT, "dns": DNS4, "web": lab.web,
            "names": " ".join(allowlist()), "connections": connections, "sockets": 2 * connections,
        }  # fmt: skip
        self._starters: dict[str, Callable[[Box], Contender]] = {
            "direct": lambda box: Contender(box, None),
            "haproxy": self._haproxy,
            "nginx": self._nginx,
            "squid": self._squid,
            "dnsmasq": self._dnsmasq,
            "postern": lambda box: self._postern(box, FEW_RULES),
            "postern-large": lambda box: self._postern(box, MANY_RULES),
            PROXY_CLIENT: lambda box: Contender(box, None, proxy=self._company_proxy),
            PROXIED: self._postern_proxied,
        }

    @functools.cached_property
    def _company_proxy(self) -> Squid:
        """It stands for another machine, so it has the last core, and postern shares the load's."""
        squid = Squid(self._lab.box(ipv6=False), logged=False)
        Processes(squid.process.pid).pin(self.cores[-1])
        return squid

    @contextlib.contextmanager
    def start(self, name: str) -> Iterator[Contender]:
        """A new one, which has shown that it enforces the allowlist."""
        with contextlib.closing(self._lab.box(ipv6=False)) as box:
            use_reno(box)
            contender = self._starters[name](box)
            if contender.processes and name != PROXIED:
                contender.processes.pin(self.cores[-1])
            if name == "dnsmasq" or contender.daemon:
                self._check_questions(name, box)
            if name not in ("dnsmasq", "direct", PROXY_CLIENT):
                _check_connections(name, box)
            yield contender

    def _postern(self, box: Box, rules: int, *options: str) -> Contender:
        policy = "version: 1\nallow:\n" + "".join(f"  - {n}:443\n" for n in allowlist(rules))
        daemon = box.daemon(*options, policy=policy)
        return Contender(box, Processes(daemon.process.pid), daemon)

    def _postern_proxied(self, box: Box) -> Contender:
        squid = self._company_proxy
        squid.only_way_out(box=box)
        return self._postern(box, FEW_RULES, "--proxy", f"http://{squid.ADDRESS}:{squid.PORT}")

    def _configure(self, box: Box, text: str, **more: object) -> Path:
        path = box.dir / "peer.conf"
        path.write_text(text.format(**self._settings, **more))
        return path

    def _haproxy(self, box: Box) -> Contender:
        backends = "".join(HAPROXY_BACKEND.format(name=name) for name in allowlist())
        return _launch(box, ["haproxy", "-db", "-f", self._configure(box, HAPROXY + backends)], 1)

    def _nginx(self, box: Box) -> Contender:
        entries = " ".join(f"{name} {name};" for name in allowlist())
        path = self._configure(box, NGINX, module=STREAM_MODULE, entries=entries)
        return _launch(box, ["nginx", "-p", box.dir, "-c", path, "-e", "stderr"], 2)

    def _squid(self, box: Box) -> Contender:
        # The service's name keeps the shared memory of two Squids apart.
        command = ["squid", "-N", "-d1", "-n", box.link, "-f", self._configure(box, SQUID)]
        return _launch(box, command, 1)

    def _dnsmasq(self, box: Box) -> Contender:
        command: list[object] = [
            "dnsmasq", "--keep-in-foreground", f"--user={PEER_USER}", f"--group={PEER_USER}",
            "--pid-file", "--conf-file=/dev/null", "--no-resolv", "--no-hosts", "--no-poll",
            "--bind-interfaces", "--listen-address=127.0.0.1", f"--port={PEER_PORT}",
            "--local=/#/", *(f"--server=/{name}/{DNS4}" for name in allowlist()),
        ]  # fmt: skip
        return _launch(box, command, 1, "udp")

    def _check_questions(self, name: str, box: Box) -> None:
        before = len(self._lab.dns.queries())
        with box.socket(socket.AF_INET, socket.SOCK_DGRAM) as client:
            for host in DENIED, CONTROL:
                client.sendto(dns_query(host), (DNS4, 53))
                client.recv(512)
        arrived = wait_for(lambda: {host for _, host in self._lab.dns.queries()[before:]}, name)
        if CONTROL not in arrived or DENIED in arrived:
            raise AssertionError(f"{name} does not enforce the allowlist: it asked for {arrived}")


def _launch(box: Box, command: list[object], processes: int, protocol: str = "tcp") -> Contender:
    errors = box.log_file()
    with errors.open("a") as file:
        pid = box.popen(command, stderr=file).pid

    def is_ready() -> bool:
        sockets = Path(f"/proc/{pid}/net/{protocol}").read_text()
        return f":{PEER_PORT:04X} " in sockets and len(Processes(pid)) >= processes

    wait_for(is_ready, errors.read_text)
    box.run(["nft", "-f", "-"], input=REDIRECT.replace("PROTOCOL", protocol), check=True)
    return Contender(box, Processes(pid))


def _check_connections(name: str, box: Box) -> None:
    """The allowed hello must be the first and only thing to arrive, though it is sent second."""
    with box.internet.listen(CONTROL_ADDRESS, 443) as origin:
        with box.connect(CONTROL_ADDRESS, 443) as client, contextlib.suppress(ConnectionError):
            client.sendall(client_hello(DENIED))
            select.select([client, origin], [], [], origin.gettimeout())
        with box.connect(CONTROL_ADDRESS, 443) as client:
            client.sendall(hello := client_hello(CONTROL))
            if not select.select([origin], [], [], origin.gettimeout())[0]:
                raise AssertionError(f"{name} does not let an allowed name through")
            with box.internet.accept(origin) as arrival:
                if arrival.recv(4096) != hello or select.select([origin], [], [], 0)[0]:
                    raise AssertionError(f"{name} does not enforce the allowlist")
