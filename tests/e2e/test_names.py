"""A name means to postern what it means to the workload."""

import json
import os
import signal
from pathlib import Path

import pytest
from dnslib import QTYPE, RCODE, DNSRecord
from guests import Guest
from inspecting import policy

from lab import DNS4, EVIL4, MIRROR4, POSTERN, PRIVATE4, SPARE4, USER, WEB4, wait_for
from lab.scripted_dns import ScriptedDns, reply
from lab.topology import UIDS

HOSTS, RESOLV_CONF = Path("/etc/hosts"), Path("/etc/resolv.conf")
UPSTREAM = SPARE4[200]
MONGO = """
const dns = require("dns").promises;
const name = "cluster.example.com";
Promise.all([dns.resolveSrv("_mongodb._tcp." + name), dns.resolveTxt(name), dns.resolveMx(name)])
  .then((found) => console.log(JSON.stringify(found)));
"""


def dig(inside, *arguments):
    return inside.run(["dig", "+tries=1", "+time=15", *arguments], check=True).stdout


def addresses(inside, *arguments):
    return dig(inside, "+short", *arguments).split()


def curl(inside, *arguments):
    return inside.run(["curl", "-fsS", "-m", "10", *arguments]).stdout


def list_hosts(*lines):
    HOSTS.write_text("\n".join(["127.0.0.1 localhost", *lines, ""]))


def search(domains, ndots=5):
    RESOLV_CONF.write_text(f"nameserver {DNS4}\nsearch {domains}\noptions ndots:{ndots}\n")


def test_a_name_that_is_only_in_the_hosts_file_connects(guard, box, lab):
    list_hosts(f"{WEB4} only.example.com only", f"{PRIVATE4} db.example.com", f"{EVIL4} other")
    inside = guard("--allow", "*.example.com")
    assert WEB4 in curl(inside, "https://only.example.com/")
    assert "hello from only at" in curl(inside, "http://only/")
    assert addresses(inside, "only.example.com") == [WEB4]
    assert not addresses(inside, "db.example.com") and not addresses(inside, "other")
    assert not curl(inside, "http://db.example.com/") and not curl(inside, "http://other/")
    inside.audit.wait(event="request", host="db.example.com", reason="address-not-allowed")
    assert not box.witness.packets(PRIVATE4) and not box.witness.packets(EVIL4)
    assert not lab.dns.queries()


def test_a_guest_gets_the_names_of_the_hosts_file_even_if_that_is_huge(box, lab):
    blocked = (f"0.0.0.0 ads{n}.example.net" for n in range(50000))
    list_hosts(f"{WEB4} only.example.com", *blocked)
    daemon = box.daemon("--interface", "tap*", "--allow", "only.example.com")
    guest = Guest(box, 1)
    ask = f"dig +short +tries=1 +time=1 @{DNS4} only.example.com"
    wait_for(lambda: guest.run(ask).stdout.split() == [WEB4], "the guest's answer")
    assert not lab.dns.queries()
    assert "only the first MiB" in daemon.stderr()


def test_a_hosts_file_that_no_workload_can_write_is_followed(guard):
    inside = guard("--allow", "example.com")
    assert addresses(inside, "example.com") == [WEB4]
    list_hosts(f"{MIRROR4} example.com")
    wait_for(lambda: addresses(inside, "example.com") == [MIRROR4], "the new address")


def test_a_hosts_file_that_a_workload_rewrites_counts_neither_live_nor_after_a_restart(box):
    list_hosts(f"{WEB4} only.example.com")
    os.chown(HOSTS, UIDS[USER], -1)
    box.cleanup.callback(os.chown, HOSTS, 0, -1)
    options = "--match-user", USER, "--allow", "only.example.com"
    first = box.daemon(*options)
    first.run(f"echo {EVIL4} only.example.com >{HOSTS} && sleep 1.2", check=True)
    assert not curl(first, "http://only.example.com/")
    first.stop(signal.SIGKILL)
    second = box.daemon(*options, "--state-dir", first.state_dir)
    assert not curl(second, "http://only.example.com/")
    assert WEB4 in curl(second, "--resolve", f"only.example.com:80:{WEB4}", "only.example.com")
    assert not box.witness.packets(EVIL4)
    assert f"the names in {first.state_dir}/hosts are used" in second.stderr()


def test_a_short_name_is_judged_as_its_full_name(guard, lab):
    search("example.org example.com")
    rules = {"host": "www.example.com"}, {"host": "git.example.com", "methods": ["GET"]}
    inside = guard(policy=policy(*rules))
    assert "www.example.com" in inside.run(["getent", "ahostsv4", "www"], check=True).stdout
    assert "hello from www at" in curl(inside, "http://www/")
    assert "hello from www at" in curl(inside, "-k", "https://www/")
    inside.audit.wait(event="connect", host="www.example.com", port=443, verdict="allow")
    assert "hello from git at" in curl(inside, "https://git/")
    assert not curl(inside, "-X", "DELETE", "https://git/")
    inside.audit.wait(host="git.example.com", reason="method-not-allowed")
    assert not lab.web.log.records(method="DELETE")
    assert {name for _, name in lab.dns.queries()} == {"www.example.com", "git.example.com"}


@pytest.mark.parametrize(("name", "ndots"), [("a.b", 5), ("a.b", 1), ("www", 1)])
def test_the_steps_of_a_search_that_succeeds_draw_no_advice(box, lab, name, ndots):
    lab.dns.set("a.b.example.com", WEB4)
    search("example.org example.com", ndots)
    done = box.postern_run("--allow", f"{name}.example.com", command=f"curl -f http://{name}/")
    assert done.returncode == 0 and "--allow" not in done.stderr


def test_a_guest_uses_a_search_list_of_its_own(box):
    box.daemon("--interface", "tap*", "--allow", "*.example.com")
    guest = Guest(box, 1)
    fetch = "LOCALDOMAIN=example.com curl -fsS -m 10 http://www/"
    wait_for(lambda: "hello from www at" in guest.run(fetch).stdout, "the guest's request")


def test_a_wildcard_does_not_make_another_site_a_short_name(guard, lab):
    search("wild.example.com")
    inside = guard("--allow", "*.wild.example.com")
    assert addresses(inside, "evil.example.net.wild.example.com") == [WEB4]
    assert addresses(inside, "admin.x.wild.example.com") == [WEB4]
    for url in "http://evil.example.net/", "https://evil.example.net/", "http://admin/":
        assert not curl(inside, "-k", "--connect-to", f"::{WEB4}:", url)
    assert not lab.web.log.records()
    assert "hello from shop at" in curl(inside, "http://shop/")


def test_a_denied_name_stays_here_whatever_its_type_or_search_domain(guard, lab):
    search("wild.example.com")
    rules = {"version": 1, "allow": ["*.example.com"], "deny": ["secret.example.com"]}
    inside = guard(policy=json.dumps(rules))
    for name in "secret.example.com", "secret.example.com.wild.example.com", "evil.example.net":
        for kind in "A", "TXT", "MX", "SRV", "HTTPS":
            assert "EDE: 15" in dig(inside, name, kind)
        assert "EDE: 15" in dig(inside, f"_x._tcp.{name}", "SRV")
    assert "NOERROR" in dig(inside, "www.example.com", "HTTPS")
    dig(inside, "www.example.com", "TXT")
    assert lab.dns.queries() == [("TXT", "www.example.com")]


def test_node_finds_srv_txt_and_mx_records(guard, lab):
    srv = "--srv-host=_mongodb._tcp.cluster.example.com"
    lab.dns.restart(
        f"{srv},a.example.com,27017,1,2",
        f"{srv},b.example.com,27018,1,2",
        "--txt-record=cluster.example.com,replicaSet=rs0,&authSource=admin",
        "--mx-host=cluster.example.com,mail.example.com,10",
    )
    inside = guard("--allow", "cluster.example.com")
    for _ in "upstream", "cache":
        services, texts, mail = json.loads(inside.run(["node", "-e", MONGO], check=True).stdout)
        found = sorted((each["name"], each["port"]) for each in services)
        assert found == [("a.example.com", 27017), ("b.example.com", 27018)]
        assert texts == [["replicaSet=rs0", "&authSource=admin"]]
        assert [(each["exchange"], each["priority"]) for each in mail] == [("mail.example.com", 10)]
    for name, kind in ("a.example.com", "A"), ("_x._tcp.cluster.example.com", "TXT"):
        assert "EDE: 15" in dig(inside, name, kind)
    assert len(lab.dns.queries()) == 3


@pytest.mark.parametrize(("name", "status"), [("example.com", 0), ("example.net", 1)])
def test_check_judges_a_service_by_its_host(box, name, status):
    command = [POSTERN, "check", "--allow", "example.com", f"dns://_mongodb._tcp.{name}"]
    assert box.run(command).returncode == status


def test_the_labels_of_a_service_count_as_upload(box, lab):
    inside = box.daemon(policy=policy({"host": "example.com", "limits": {"upload": "100B"}}))
    outputs = [dig(inside, f"_data{n}._tcp.example.com", "SRV") for n in range(4)]
    assert ["SERVFAIL" in output for output in outputs] == [False, False, True, True]
    assert len(lab.dns.queries()) == 2


def test_a_service_that_does_not_exist_draws_no_advice(box):
    script = "dig SRV _http._tcp.example.com && curl -f http://example.com/"
    done = box.postern_run("--allow", "example.com", command=script)
    assert done.returncode == 0 and "_http" not in done.stderr and "--allow" not in done.stderr


@pytest.mark.parametrize(
    ("selector", "filtered"),
    [
        (None, False),
        (["--match-user", USER], False),
        (["--all", "--except-user", "root"], False),
        (["--all"], True),
    ],
)
def test_resolveds_stub_is_asked_unless_it_is_filtered(box, lab, selector, filtered):
    behind = Path("/run/systemd/resolve/resolv.conf")
    behind.parent.mkdir(parents=True, exist_ok=True)
    behind.write_text(f"nameserver {DNS4}\n")
    box.cleanup.callback(behind.unlink)
    stub = "dnsmasq -d -C /dev/null -R -h -z -a 127.0.0.53"
    box.popen(f"exec {stub} -S {DNS4} --address=/vpn.example.com/{WEB4}")
    RESOLV_CONF.write_text("nameserver 127.0.0.53\n")
    wait_for(lambda: WEB4 in box.run("dig +short +tries=1 vpn.example.com").stdout, "the stub")
    allow = "--allow", "*.example.com"
    inside = box.daemon(*selector, *allow) if selector else box.sandbox(*allow)
    assert WEB4 in curl(inside, "-4", "https://www.example.com/")
    assert addresses(inside, "vpn.example.com") == ([] if filtered else [WEB4])
    assert (("A", "vpn.example.com") in lab.dns.queries()) == filtered


def serve_with_a_zone(box):
    neighbour = Guest(box, 1, name="lan0")
    neighbour.ip("address add fe80::53/64 dev eth0 nodad")
    neighbour.popen(f"exec dnsmasq -d -C /dev/null -R -h --address=/lan.example.com/{WEB4}")
    RESOLV_CONF.write_text("nameserver fe80::53%lan0\n")
    probe = "dig +short +tries=1 +time=1 @fe80::53%lan0 lan.example.com"
    wait_for(lambda: WEB4 in box.run(probe).stdout, "the server")


def test_a_server_with_a_zone_is_asked(box, guard):
    serve_with_a_zone(box)
    if guard == box.daemon:
        # The kernel cannot redirect a socket that is bound to a link, so the client moves on.
        RESOLV_CONF.write_text(
            "nameserver fe80::53%lan0\nnameserver 127.0.0.1\noptions timeout:1\n"
        )
    inside = guard("--allow", "lan.example.com")
    assert addresses(inside, f"@{DNS4}", "lan.example.com") == [WEB4]
    assert WEB4 in curl(inside, "-4", "https://lan.example.com/")


def test_with_no_server_listed_loopback_is_asked(box, guard):
    ScriptedDns(box, "127.0.0.1", lambda query: [reply(query, f"example.com. 60 A {WEB4}")])
    RESOLV_CONF.write_text("options ndots:1\n")
    assert WEB4 in curl(guard("--allow", "example.com"), "https://example.com/")


@pytest.mark.parametrize("has_edns", [True, False])
def test_a_large_answer_comes_with_edns_or_else_over_tcp(box, has_edns):
    def whole(query):
        return reply(query, *(f"example.com. 60 A {address}" for address in SPARE4[:35]))

    def over_udp(query):
        short = query.reply()
        if not any(record.rtype == QTYPE.OPT for record in query.ar):
            short.header.tc = 1
        elif has_edns:
            return [whole(query)]
        else:
            short.header.rcode, short.questions = RCODE.FORMERR, []
        return [short]

    def over_tcp(connection):
        message = whole(DNSRecord.parse(connection.recv(512)[2:])).pack()
        connection.sendall(len(message).to_bytes(2, "big") + message)

    ScriptedDns(box.internet, UPSTREAM, over_udp)
    if not has_edns:
        box.internet.serve(UPSTREAM, 53, over_tcp)
    inside = box.daemon("--allow", "example.com", "--resolver", UPSTREAM)
    assert addresses(inside, "example.com") == list(SPARE4[:35])
