"""Another firewall on a VM host drops input by default, as ufw does."""

import contextlib
import re
import socket

import pytest
from guests import Guest

from lab import EVIL4, WEB4, wait_for

CURL = ["curl", "-fsS", "--max-time", "15"]
NFT_DROPS = """nft -f - <<END
table inet host {
    chain in {
        type filter hook input priority 0; policy drop
        ct state established,related accept
        meta l4proto ipv6-icmp accept
    }
}
END"""
IPTABLES_DROPS = "iptables -P INPUT DROP; iptables -A INPUT -i eth0 -j ACCEPT"


@pytest.mark.parametrize("firewall", [NFT_DROPS, IPTABLES_DROPS], ids=["nft", "iptables"])
def test_status_gives_the_rule_that_the_hosts_firewall_lacks(box, firewall):
    guest = Guest(box, 1)
    daemon = box.daemon("--interface", "tap*", "--allow", "example.com")

    def status():
        return box.postern("status", "--state-dir", daemon.state_dir)

    guest.run([*CURL, "-4", "https://example.com/"], check=True)
    box.run(firewall, check=True)
    with contextlib.suppress(BlockingIOError):
        client = guest.socket(socket.AF_INET)
        client.setblocking(False)
        client.connect((WEB4, 443))
    daemon.audit.wait(event="policy", action="problem")
    failing = status()
    assert failing.returncode == 1 and "not ready: the host's firewall" in failing.stdout
    fix = re.findall("^to fix +(.*)", failing.stdout, re.M)[0]
    assert fix in daemon.stderr()

    box.run(f"set -e; {fix}", check=True)
    wait_for(lambda: status().returncode == 0, lambda: status().stdout)
    guest.run([*CURL, "-4", "https://example.com/"], check=True)
    assert guest.run([*CURL, f"http://{EVIL4}/"]).returncode != 0
    assert status().returncode == 0 and not box.witness.packets(EVIL4)
