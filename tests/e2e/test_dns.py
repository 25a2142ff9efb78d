"""What a workload's resolver sees, and what upstream hears."""

import itertools
import re
import socket
import threading
from pathlib import Path

import pytest
from dnslib import RCODE, DNSRecord

from lab import DNS4, DNS6, EVIL4, MIRROR4, PATIENCE_S, PRIVATE4, SPARE4, WEB4, wait_for
from lab.scripted_dns import ScriptedDns, reply

ALLOW = "--allow", "example.com"
WILD = "--allow", "*.example.com"
UPSTREAM = SPARE4[200]
CURL = ["curl", "-fsS", "-o", "/dev/null"]
LOOKUP_C = """
#include <netdb.h>
int main(int count, char **words) {
    struct addrinfo *found;
    return getaddrinfo(words[count - 1], 0, 0, &found) != 0;
}
"""


def dig(inside, *arguments):
    return inside.run(["dig", "+tries=1", "+time=15", *arguments], check=True).stdout


def addresses(inside, *arguments):
    return dig(inside, "+short", *arguments).split()


def question(name, kind="A"):
    return bytes(DNSRecord.question(name, kind).pack())


def framed(message):
    return len(message).to_bytes(2, "big") + message


def client(inside):
    made = inside.socket(socket.AF_INET, socket.SOCK_DGRAM)
    made.connect((DNS4, 53))
    return made


def answer_web(query):
    return [reply(query, f"{query.q.qname} 60 A {WEB4}")]


@pytest.mark.parametrize("transport", ["+notcp", "+tcp"])
def test_data_in_a_denied_name_is_logged_and_never_goes_upstream(guard, lab, transport):
    inside = guard(*ALLOW)
    for server in DNS4, DNS6, EVIL4:
        for name in "secret.evil.example.net", "example.com.secret.example.net":
            output = dig(inside, f"@{server}", transport, name)
            assert "NXDOMAIN" in output and "EDE: 15" in output
            inside.audit.wait(event="dns", host=name, reason="not-allowed")
        assert addresses(inside, f"@{server}", transport, "example.com") == [WEB4]
    assert lab.dns.queries() == [("A", "example.com")]


def test_nothing_of_a_query_but_its_allowed_name_leaves(guard, box):
    upstream = ScriptedDns(box.internet, UPSTREAM, answer_web)
    inside = guard(*ALLOW, "--allow", "localhost", "--resolver", UPSTREAM)
    assert "NOERROR" in dig(inside, "HTTPS", "example.com")
    assert "REFUSED" in dig(inside, "-c", "CH", "-t", "A", "-q", "example.com")
    dig(inside, "localhost")
    output = dig(inside, "+noidnin", "+noall", "+answer", "+ednsopt=65001:abcd", "eXaMple.COM")
    assert output.split()[::4] == ["eXaMple.COM.", WEB4]
    assert [bytes(q.pack())[2:] for q in upstream.queries] == [question("example.com")[2:]]


def test_a_private_address_is_removed_from_the_answer(guard, lab):
    lab.dns.set("mixed.example.com", PRIVATE4, WEB4)
    inside = guard(*WILD)
    assert addresses(inside, "mixed.example.com") == [WEB4]
    output = dig(inside, "internal.example.com")
    assert "ANSWER: 0" in output and "EDE: 15" in output
    assert PRIVATE4 in inside.audit.wait(reason="address-not-allowed")["upstream"]


def test_a_name_with_a_new_address_at_every_query_always_connects(guard, box):
    for address in SPARE4[:50]:
        box.internet.serve(address, 80, serve_no_content)
    turns = itertools.cycle(SPARE4[:50])
    ScriptedDns(box.internet, UPSTREAM, lambda q: [reply(q, f"example.com. 0 A {next(turns)}")])
    inside = guard(*ALLOW, "--resolver", UPSTREAM)
    fetch = "import urllib.request as r; print(r.urlopen('http://example.com/').status)"
    done = inside.run(["python3", "-c", f"for _ in range(100): {fetch}"], check=True)
    assert done.stdout.split() == ["204"] * 100


def serve_no_content(connection):
    connection.recv(4096)
    connection.sendall(b"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n")


def test_an_address_kept_past_its_ttl_reaches_a_current_one_and_a_stranger_none(guard, box, lab):
    lab.dns.restart("--local-ttl=0")
    inside = guard(*ALLOW)
    assert addresses(inside, "example.com") == [WEB4]
    lab.dns.set("example.com", MIRROR4)
    url = "https://example.com/"
    inside.run([*CURL, "--resolve", f"example.com:443:{WEB4}", url], check=True)
    assert inside.run([*CURL, "--resolve", f"example.com:443:{EVIL4}", url]).returncode != 0
    inside.audit.wait(reason="destination-mismatch")
    assert {p.address for p in box.witness.packets(port=443)} == {MIRROR4}


@pytest.mark.parametrize("compiler", ["gcc", "musl-gcc"])
def test_a_search_list_resolves_without_burying_the_log(box, lab, compiler):
    program = box.dir / "lookup"
    box.run([compiler, "-xc", "-o", program, "-"], input=LOOKUP_C, check=True)
    search = "search ns.svc.cluster.local svc.cluster.local cluster.local\noptions ndots:5\n"
    Path("/etc/resolv.conf").write_text(f"nameserver {DNS4}\n{search}")
    script = f"for n in $(seq 40); do {program} h$n.wild.example.com || exit; done"
    done = box.postern_run(*WILD, command=script)
    assert done.returncode == 0 and "cluster.local" not in done.stderr
    denials = done.audit.records(event="dns", verdict="deny")
    assert {r["host"].split(".")[0] for r in denials if "host" in r} == {"h1"}
    assert len(denials) < 40
    assert not [name for _, name in lab.dns.queries() if "cluster" in name]


def test_a_moving_cname_works_and_its_target_stays_denied(guard, box):
    targets = (f"edge{n}.example.net." for n in itertools.count())

    def script(query):
        if query.q.qname == "example.com":
            return [reply(query, f"example.com. 0 CNAME {next(targets)}", f"x. 9 A {EVIL4}")]
        return answer_web(query)

    ScriptedDns(box.internet, UPSTREAM, script)
    inside = guard(*ALLOW, "--resolver", UPSTREAM)
    assert addresses(inside, "example.com") == [WEB4]
    inside.run([*CURL, "https://example.com/"], check=True)
    assert "NXDOMAIN" in dig(inside, "edge0.example.net")


def test_a_large_answer_is_truncated_and_comes_whole_over_pipelined_tcp(guard, lab):
    lab.dns.set("big.example.com", *SPARE4[:150], *(f"2001:db8:2::{n}" for n in range(1, 121)))
    inside = guard(*WILD)
    datagrams = client(inside)
    datagrams.send(question("big.example.com"))
    short = datagrams.recv(4096)
    assert len(short) <= 512 and DNSRecord.parse(short).header.tc

    stream = inside.connect(DNS4, 53)
    stream.sendall(b"".join(framed(question("big.example.com", t)) for t in ["A", "AAAA"] * 40))
    stream.shutdown(socket.SHUT_WR)
    counts = []
    with stream.makefile("rb") as responses:
        while length := responses.read(2):
            counts.append(int.from_bytes(responses.read(int.from_bytes(length))[6:8]))
    assert sorted(counts) == [120] * 40 + [150] * 40


def test_a_workload_on_postern_s_own_source_port_is_still_filtered(box, lab):
    inside = box.daemon(*WILD)
    box.sysctl("net.ipv4.ip_local_port_range", "40000 40001")

    def ask(port, name):
        with inside.socket(socket.AF_INET, socket.SOCK_DGRAM) as datagrams:
            datagrams.bind(("", port))
            datagrams.sendto(question(name), (DNS4, 53))
            return DNSRecord.parse(datagrams.recv(512))

    # With two ports in all, each side next takes the one that the other has just used.
    for n, port in enumerate([40000, 40001, 40000]):
        assert ask(port, "secret.example.net").header.rcode == RCODE.NXDOMAIN
        assert str(ask(port, f"h{n}.wild.example.com").a.rdata) == WEB4
    assert lab.dns.queries() == [("A", f"h{n}.wild.example.com") for n in range(3)]


def test_postern_starts_enforces_and_recovers_while_dns_is_down(guard, lab):
    lab.dns.stop()
    inside = guard(*ALLOW)
    assert "SERVFAIL" in dig(inside, "example.com")
    assert "NXDOMAIN" in dig(inside, "evil.example.net")
    inside.audit.wait(reason="resolve-failed", host="example.com")
    lab.dns.start()
    assert addresses(inside, "example.com") == [WEB4]


def test_dead_and_silent_upstreams_are_passed_over(box):
    silent = ScriptedDns(box.internet, UPSTREAM, lambda query: [])
    inside = box.daemon(*WILD, "--resolver", SPARE4[0], "--resolver", UPSTREAM, "--resolver", DNS4)
    assert addresses(inside, "www.example.com") == addresses(inside, "git.example.com") == [WEB4]
    assert len(silent.queries) == 1


@pytest.mark.parametrize("for_others", ["refuses", "is-silent"])
def test_a_public_name_does_not_hide_the_first_servers_own(box, for_others):
    def script(query):
        if query.q.qname == "wiki.example.com":
            return [reply(query, f"wiki.example.com. 60 A {WEB4}")]
        refusal = query.reply()
        refusal.header.rcode = 5
        return [refusal] * (for_others == "refuses")

    ScriptedDns(box.internet, UPSTREAM, script)
    inside = box.daemon("--allow", "*.example.com", "--resolver", UPSTREAM, "--resolver", DNS4)
    assert addresses(inside, "www.example.com") == addresses(inside, "wiki.example.com") == [WEB4]


def test_an_upstream_that_never_replies_is_servfail(box):
    ScriptedDns(box.internet, UPSTREAM, lambda query: [])
    assert "SERVFAIL" in dig(box.daemon(*ALLOW, "--resolver", UPSTREAM), "example.com")


def test_replies_with_another_id_or_question_are_ignored(box):
    def script(query):
        other_id, other_type = (reply(query, f"example.com. 60 A {EVIL4}") for _ in range(2))
        other_id.header.id ^= 1
        other_type.questions = DNSRecord.question("example.com", "MX").questions
        return [other_id, other_type, *answer_web(query)]

    ScriptedDns(box.internet, UPSTREAM, script)
    assert addresses(box.daemon(*ALLOW, "--resolver", UPSTREAM), "example.com") == [WEB4]


def test_questions_to_a_slow_upstream_are_logged_first_and_merged(box):
    release = threading.Event()
    upstream = ScriptedDns(
        box.internet, UPSTREAM, lambda q: answer_web(q) if release.wait(PATIENCE_S) else []
    )
    inside = box.daemon(*ALLOW, "--resolver", UPSTREAM)
    datagrams = client(inside)
    for name in ["example.com"] * 20 + ["evil.example.net"]:
        datagrams.send(question(name))
    assert DNSRecord.parse(datagrams.recv(512)).header.rcode == RCODE.NXDOMAIN
    wait_for(lambda: upstream.queries, "the question")
    assert inside.audit.records(host="example.com", verdict="allow", detail=None)
    release.set()
    assert [str(DNSRecord.parse(datagrams.recv(512)).a.rdata) for _ in range(20)] == [WEB4] * 20
    assert len(upstream.queries) <= 2  # A slow machine may see the one retry.


def test_a_stub_that_forwards_back_into_postern_is_reported_as_a_loop(box):
    inside = box.daemon(*WILD, "--resolver", "127.0.0.9:5353")
    stub = "dnsmasq -d -C /dev/null -R -h -z -a 127.0.0.9 -p 5353"
    box.popen(f"exec {stub} -S {DNS4} --address=/local.example.com/{WEB4}")
    wait_for(lambda: addresses(inside, "a.local.example.com"), "the stub")
    for name in "www.example.com", "git.example.com":
        output = dig(inside, name)
        assert "SERVFAIL" in output and "DNS loop" in output
        assert "--resolver" in inside.audit.wait(host=name, reason="resolve-failed")["detail"]
    assert inside.stderr().count("DNS loop") == 1
    assert addresses(inside, "b.local.example.com") == [WEB4]


def test_dockers_resolver_works_when_it_forwards_from_inside(lab, box):
    stub = "dnsmasq -d -C /dev/null -R -h -z -a 127.0.0.11 -p 5353"
    box.popen(f"exec {stub} -S {DNS4} --address=/local.example.com/{WEB4}")
    inside = box.daemon(*WILD, "--resolver", "127.0.0.11:5353")
    wait_for(lambda: addresses(inside, "a.local.example.com"), "the stub")
    for name in "www.example.com", "git.example.com", "b.local.example.com":
        assert addresses(inside, name) == [WEB4]
    assert "NXDOMAIN" in dig(inside, "evil.example.net")
    assert "git.example.com" in str(lab.dns.queries())
    assert not re.search("evil|local|loop", str(lab.dns.queries()))
    assert "DNS loop" not in inside.stderr()


def test_a_malformed_message_ends_only_its_own_connection(guard):
    inside = guard(*ALLOW)
    bystander = inside.connect(DNS4, 53)
    cut = question("example.com")[:-7]
    for bad in framed(b"junk"), framed(cut), b"\xff\xff":
        stream = inside.connect(DNS4, 53)
        stream.sendall(bad)
        with stream.makefile("rb") as rest:
            assert len(rest.read()) <= 14
    datagrams = client(inside)
    datagrams.send(b"junk")
    datagrams.send(cut)
    assert DNSRecord.parse(datagrams.recv(512)).header.rcode == RCODE.FORMERR
    inside.audit.wait(event="dns", reason="malformed")
    bystander.sendall(framed(question("example.com")))
    assert str(DNSRecord.parse(bystander.recv(512)[2:]).a.rdata) == WEB4
