"""The address guard knows this machine's links and the network's NAT64 prefix."""

import json
import socket

import pytest

from lab import SPARE4, WEB4, wait_for
from lab.scripted_dns import ScriptedDns, reply

UPSTREAM = SPARE4[200]
# Where 192.0.0.170, 10.99.0.5 and 203.0.113.10 lie under a prefix of each length.
FORMS = {
    96: ("2001:db8:64::c000:aa", "2001:db8:64::a63:5", "2001:db8:64::cb00:710a"),
    64: ("2001:db8:64:0:c0:0:aa00:0", "2001:db8:64:0:a:6300:500:0", "2001:db8:64:0:cb:71:a00:0"),
}


def addresses(inside, *question):
    return inside.run(["dig", "+short", "+tries=1", *question], check=True).stdout.split()


def fetches(inside, url):
    return inside.run(["curl", "-fsS", "-m", "10", url]).returncode == 0


def test_a_public_neighbour_is_guarded_while_its_link_is_there(box, guard, lab):
    box.ip("link add lan0 type veth peer name lan1", "link set lan0 up")
    neighbourhood = "203.0.113.9/29 dev lan0 noprefixroute"
    box.ip(f"address add {neighbourhood}")
    inside = guard("--allow", "example.com")
    assert not addresses(inside, "example.com")
    inside.audit.wait(event="dns", host="example.com", reason="address-not-allowed")
    assert not box.witness.packets(WEB4)
    box.ip(f"address del {neighbourhood}")
    wait_for(lambda: addresses(inside, "example.com") == [WEB4], "the guard to open")
    assert fetches(inside, "http://example.com/")
    box.ip(f"address add {neighbourhood}")
    wait_for(lambda: not addresses(inside, "example.com"), "the guard to close")


@pytest.mark.parametrize("bits", FORMS)
def test_the_first_answer_is_judged_by_the_nat64_prefix(box, guard, bits):
    sought, private, public = FORMS[bits]
    records = [f"example.com. 60 AAAA {address}" for address in (private, public)]
    ScriptedDns(box.internet, UPSTREAM, lambda query: [reply(query, *records)]).nat64 = [sought]
    inside = guard("--allow", "example.com", "--resolver", UPSTREAM)
    assert addresses(inside, "example.com", "AAAA") == [public]


def test_a_denied_address_is_denied_inside_the_nat64_prefix(box, guard):
    sought, denied, allowed = FORMS[96]
    ScriptedDns(box.internet, UPSTREAM, lambda query: []).nat64 = [sought]
    servers = {}
    for address in denied, allowed:
        box.internet.ip(f"address add {address} dev lo nodad")
        box.cleanup.callback(box.internet.ip, f"address del {address}/128 dev lo")
        servers[address] = box.internet.socket(socket.AF_INET6, socket.SOCK_DGRAM)
        box.cleanup.callback(servers[address].close)
        servers[address].bind((address, 9999))
    rules = {"version": 1, "allow": ["udp://[2001:db8:64::/48]:9999"], "deny": ["10.0.0.0/8"]}
    inside = guard("--resolver", UPSTREAM, policy=json.dumps(rules))

    def arrives_only_where_allowed():
        for address in servers:
            inside.run(["bash", "-c", f"echo hello >/dev/udp/{address}/9999"])
        servers[allowed].recv(64)
        servers[denied].setblocking(False)
        try:
            return not servers[denied].recv(64)
        except BlockingIOError:
            return True

    wait_for(arrives_only_where_allowed, "the prefix to be found")
