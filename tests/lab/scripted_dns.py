"""An upstream resolver whose every reply a test decides."""

import contextlib
import socket
from collections.abc import Callable, Iterable

from dnslib import QTYPE, RR, DNSRecord

from .netns import Namespace
from .topology import NAT64_NAME


def reply(query: DNSRecord, *records: str) -> DNSRecord:
    """A reply with those of the zone-file lines that are CNAMEs or of the type asked for."""
    message = query.reply()
    for record in RR.fromZone("\n".join(records)):
        if record.rtype in (query.q.qtype, QTYPE.CNAME):
            message.add_answer(record)
    return message


class ScriptedDns:
    """Serves UDP. The script returns the messages to send for a query: none, one or several."""

    def __init__(
        self, where: Namespace, address: str, script: Callable[[DNSRecord], Iterable[DNSRecord]]
    ) -> None:
        self.queries: list[DNSRecord] = []
        self.nat64: list[str] = []  # The addresses of NAT64_NAME.
        self._script = script
        self._socket = where.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.bind((address, 53))
        self._socket.settimeout(None)
        where.cleanup.callback(self._stop, where.spawn(self._serve).result)

    def _serve(self) -> None:
        while (received := self._socket.recvfrom(4096))[0]:
            query = DNSRecord.parse(received[0])
            if query.q.qname == NAT64_NAME:
                records = (f"{NAT64_NAME}. 60 AAAA {address}" for address in self.nat64)
                self._socket.sendto(reply(query, *records).pack(), received[1])
                continue
            self.queries.append(query)
            for message in self._script(query):
                self._socket.sendto(message.pack(), received[1])

    def _stop(self, join: Callable[[], None]) -> None:
        # On an unconnected socket this fails, and still wakes the reader.
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        join()
