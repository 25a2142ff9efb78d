"""A PostgreSQL server, for psql to talk to."""

import functools
import os
import shutil
import signal
import subprocess
from pathlib import Path

from .netns import Namespace, scratch
from .topology import OTHER_USER, ROOT, UIDS
from .wait import wait_for


def _program(name: str) -> Path:
    return max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))


@functools.cache
def _cluster() -> Path:
    """initdb is slow, so each server starts from a copy of one cluster."""
    path = ROOT / "postgres"
    path.mkdir()
    uid = UIDS[OTHER_USER]
    os.chown(path, uid, uid)
    command = [str(_program("initdb")), "--no-sync", "--username=lab", "--auth=trust", str(path)]
    subprocess.run(command, user=uid, group=uid, cwd="/", check=True, capture_output=True)
    (path / "pg_hba.conf").write_text("host all all all trust\n")
    return path


class Postgres:
    """Listens on the addresses until `host` closes. The role `lab` needs no password."""

    def __init__(self, host: Namespace, *addresses: str, port: int = 5432) -> None:
        data = scratch("pg-") / "data"
        host.cleanup.callback(shutil.rmtree, data.parent, ignore_errors=True)
        host.run(["cp", "-a", _cluster(), data], user="root", check=True)
        settings = {
            "listen_addresses": ",".join(addresses),
            "port": port,
            "unix_socket_directories": "",
            "shared_buffers": "1MB",
            "fsync": "off",
            "log_connections": "on",
        }
        options = [f"--{name}={value}" for name, value in settings.items()]
        self._log = host.log_file()
        with self._log.open("a") as log:
            command = [_program("postgres"), "-D", data, *options]
            server = host.popen(command, user=OTHER_USER, stderr=log)
        # Only an orderly end frees its System V segment, which is not in the lab's namespaces.
        host.cleanup.callback(server.wait)
        host.cleanup.callback(server.send_signal, signal.SIGINT)
        wait_for(lambda: "ready to accept" in self._log.read_text(), self._log.read_text)

    def connections(self) -> int:
        """How many clients have reached it."""
        return self._log.read_text().count("connection received")

    @staticmethod
    def psql(host: str, *options: str) -> list[str]:
        """A command that prints 42."""
        query = ["-U", "lab", "-d", "postgres", "-Atc", "select 6 * 7"]
        return [str(_program("psql")), "-h", host, *options, *query]
