"""Mappings as arguments, dns://, udp://NAME, a `*` within a label, and private services by name."""

import contextlib
import json
import select

import pytest
from controlling import ask, operate, policy
from guests import Guest
from probes import NOERROR, NXDOMAIN, rcode, sockets_owned_by, udp
from test_learn import learn, observe_and_enforce

from lab import DNS4, EVIL4, PRIVATE4, SPARE4, SPARE6, USER, WEB4
from lab.topology import METADATA, UIDS

DB, TIME = "db.example.com", "time.example.com"
FAR4, FAR6, OTHER4, PORT = SPARE4[1], SPARE6[1], SPARE4[2], 5000
GREETED = ["bash", "-c", f"head -c5 </dev/tcp/{DB}/5432 | grep hello"]


@pytest.fixture
def database(lab, box):
    """A private service that speaks first."""
    lab.dns.set(DB, PRIVATE4)

    def greet(client):
        client.sendall(b"hello")
        client.recv(9)  # Closing with bytes unread would reset the connection.

    box.internet.serve(PRIVATE4, 5432, greet)


def check(box, target, *rules):
    done = box.postern("check", "--json", *(f"--allow={rule}" for rule in rules), *target.split())
    return json.loads(done.stdout)


def surface(box, *rules):
    done = box.postern("surface", "--json", *(f"--allow={rule}" for rule in rules), check=True)
    return {entry["target"]: entry for entry in json.loads(done.stdout)["entries"]}


MAPPING = f"{{host: {DB}, ports: [5432], protocol: tcp, addresses: [{PRIVATE4}]}}"


@pytest.mark.parametrize(
    ("rules", "works"),
    [
        ([MAPPING], True),
        ([f"tcp://{DB}:5432", f"{PRIVATE4}:5432"], True),
        ([f"dns://{DB}", f"{PRIVATE4}:5432"], True),
        ([f"tcp://{DB}:5432", f"{PRIVATE4}:5433"], False),
    ],
)
@pytest.mark.usefixtures("database")
def test_a_private_service_is_reached_by_name(box, guard, rules, works):
    inside = guard(*(f"--allow={rule}" for rule in rules))
    assert (inside.run(GREETED).returncode == 0) == works
    assert bool(box.witness.packets(PRIVATE4)) == works
    verdict = check(box, f"--address {PRIVATE4} tcp://{DB}:5432", *rules)["verdict"]
    assert (verdict == "allow") == works


def test_requests_to_a_private_host_are_judged_under_an_address_rule(box, guard):
    rule = "{host: internal.example.com, methods: [GET]}"
    inside = guard("--allow", rule, "--allow", f"{PRIVATE4}:80")
    assert inside.run("curl -fsd secret http://internal.example.com/").returncode != 0
    assert not box.witness.packets(PRIVATE4)
    inside.run("curl -fs http://internal.example.com/", check=True)


@pytest.mark.usefixtures("database")
def test_a_mapping_can_be_granted_unless_it_restricts(box, guard):
    inside = guard("--allow", "*.example.net")
    assert inside.run(GREETED).returncode != 0
    assert not box.witness.packets(PRIVATE4)
    ask(box, inside, "allow", MAPPING, "--for", "1m")
    inside.run(GREETED, check=True)
    narrower = operate(box, inside, "allow", "{host: a.example.net, ech: deny}", "--for", "1m")
    assert narrower.returncode != 0 and "would restrict" in narrower.stderr


def test_a_dns_rule_allows_the_lookup_and_no_connection(lab, box, guard):
    inside = guard("--allow", "dns://v4.example.com")
    assert inside.run("dig +short v4.example.com").stdout.split() == [WEB4]
    assert rcode(udp(inside, DNS4), "www.example.com") == NXDOMAIN
    for url in "https://v4.example.com", "http://v4.example.com":
        assert inside.run(["curl", "-fs", url]).returncode != 0
    assert not box.witness.packets(WEB4)
    assert "www" not in str(lab.dns.queries())


def test_a_star_within_a_label_never_crosses_a_dot(lab, box, guard):
    good, bad = (
        ["s3.eu.example.com", "a-cdn.example.com"],
        ["s3.a.b.example.com", "b.a-cdn.example.com", "s3.denied-1.example.com"],
    )
    for name in good:
        lab.dns.set(name, WEB4)
    for name in bad:
        lab.dns.set(name, EVIL4)
    text = policy("s3.*.example.com", "*-cdn.example.com", deny=["*.denied-*.example.com"])
    inside = guard(policy=text)
    for name in good:
        assert inside.run(["curl", "-si", f"http://{name}/"]).stdout.startswith("HTTP/1.1 200")
    for name in bad:
        assert rcode(udp(inside, DNS4), name) == NXDOMAIN
        assert inside.run(f"curl -fs --resolve {name}:80:{EVIL4} http://{name}/").returncode != 0
        assert name not in str(lab.dns.queries())
    assert not box.witness.packets(EVIL4)


def test_names_under_an_inner_star_are_paid_for(box):
    rule = {"host": "*-x.wild.example.com", "protocol": "dns", "limits": {"upload": "100B"}}
    client = udp(box.daemon(policy=policy(rule)), DNS4)
    answers = [rcode(client, f"{n}-x.wild.example.com") for n in range(4)]
    assert [answer == NOERROR for answer in answers] == [True, True, False, False]
    assert len(box.witness.packets(DNS4, port=53)) == 2


@pytest.fixture(params=["run", "all", "user", "guest"])
def start(request, lab, box):
    """Starts postern with a policy, and returns it and a maker of the workload's UDP sockets."""
    lab.dns.set(TIME, FAR4, FAR6)
    lab.dns.set("other.example.com", OTHER4)

    def owned(far):
        with sockets_owned_by(UIDS[USER]):
            return udp(box, far)

    def start(text):
        if request.param == "user":
            return box.daemon("--match-user", USER, policy=text), owned
        if request.param == "guest":
            guest = Guest(box, 1)
            return box.daemon("--interface", "tap*", policy=text), lambda far: udp(guest, far)
        inside = (box.sandbox if request.param == "run" else box.daemon)(policy=text)
        return inside, lambda far: udp(inside, far)

    return start


def offer(client, address, port=PORT):
    """Sends a datagram that the kernel may reject, or that the worker may drop."""
    with contextlib.suppress(PermissionError):
        client.sendto(b"secret", (address, port))


def assert_echoes(client, origin):
    client.sendto(b"ping", origin.getsockname()[:2])
    heard, sender = origin.recvfrom(99)
    origin.sendto(heard, sender)
    assert client.recv(99) == b"ping"


def test_udp_goes_only_to_the_addresses_given_for_the_name(box, start):
    origin = udp(box.internet, FAR4, PORT)
    inside, socket = start(policy(f"udp://{TIME}:{PORT}", "dns://other.example.com"))
    client = socket(FAR4)
    offer(client, FAR4)
    inside.audit.wait(event="packet", verdict="deny", destination=f"{FAR4}:{PORT}")
    assert not box.witness.packets(FAR4)

    for name in TIME, "other.example.com":
        assert rcode(socket(DNS4), name) == NOERROR
    assert_echoes(client, origin)
    record = inside.audit.wait(event="packet", verdict="allow")
    assert (record["host"], record["port"]) == (TIME, PORT)
    offer(socket(OTHER4), OTHER4)
    offer(socket(FAR4), FAR4, PORT + 1)
    inside.audit.wait(event="packet", verdict="deny", host="other.example.com")
    inside.audit.wait(event="packet", verdict="deny", port=PORT + 1)
    assert not box.witness.packets(OTHER4) and not box.witness.packets(FAR4, port=PORT + 1)


@pytest.mark.parametrize("how", ["reload", "kill"])
def test_udp_to_a_name_is_cut(box, start, how):
    origin = udp(box.internet, FAR4, PORT)
    kept = f"udp://other.example.com:{PORT}"
    inside, socket = start(policy(f"udp://{TIME}:{PORT}", kept))
    client = socket(FAR4)
    assert rcode(socket(DNS4), TIME) == NOERROR
    assert_echoes(client, origin)
    if how == "reload":
        inside.policy.write_text(policy(kept))
    ask(box, inside, how)
    offer(client, FAR4)
    inside.audit.wait(event="packet", verdict="deny")
    assert not select.select([origin], [], [], 0.1)[0]


def test_udp_to_a_name_is_limited(box, start):
    origin = udp(box.internet, FAR4, PORT)
    rule = {"host": TIME, "ports": [PORT], "protocol": "udp", "limits": {"upload": "25B"}}
    inside, socket = start(policy(rule))
    assert rcode(socket(DNS4), TIME) == NOERROR
    client = socket(FAR4)
    assert_echoes(client, origin)
    offer(client, FAR4)
    inside.audit.wait(event="packet", reason="limit", host=TIME)
    assert not select.select([origin], [], [], 0.1)[0]


def test_udp_to_a_name_over_ipv6_and_to_localhost(lab, box, guard):
    lab.dns.set(TIME, FAR6)
    inside = guard("--allow", f"udp://{TIME}:{PORT}", "--allow", f"udp://localhost:{PORT + 1}")
    inside.run(["dig", "AAAA", TIME], check=True)
    assert_echoes(udp(inside, FAR6), udp(box.internet, FAR6, PORT))
    assert_echoes(udp(inside, "127.0.0.1"), udp(box, "127.0.0.1", PORT + 1))
    assert_echoes(udp(inside, "127.0.0.1"), udp(inside, "127.0.0.1", PORT))


def test_lookups_and_udp_are_learned_by_name(lab, box):
    lab.dns.set(TIME, FAR4)
    origin = udp(box.internet, FAR4, PORT)
    work = ["bash", "-c", f"dig +short v4.example.com && echo -n tick >/dev/udp/{TIME}/{PORT}"]
    _, allow = observe_and_enforce(box, work)
    assert allow == [f"udp://{TIME}:{PORT}", "dns://v4.example.com"]
    assert [origin.recv(9), origin.recv(9)] == [b"tick", b"tick"]


@pytest.mark.parametrize(
    ("work", "host", "port", "protocol"),
    [
        (
            ["bash", "-c", f"exec 3<>/dev/tcp/{DB}/5432; echo hi >&3; grep hello <&3"],
            DB,
            5432,
            "tcp",
        ),
        (GREETED, DB, 5432, "tcp"),
        ("curl -4fs https://internal.example.com/", "internal.example.com", 443, "tls"),
        ("curl -4fs http://internal.example.com/", "internal.example.com", 80, "http"),
    ],
)
@pytest.mark.usefixtures("database")
def test_a_private_service_is_learned_though_the_guard_stopped_it(box, work, host, port, protocol):
    observed = box.postern_run("--observe", command=work)
    assert observed.returncode != 0
    assert not box.witness.packets(PRIVATE4)
    text, report = learn(box, observed.audit.path)
    (rule,) = report["policy"]["allow"]
    assert rule | {"host": host, "ports": [port], "protocol": protocol} == rule, text
    assert rule["addresses"] == [PRIVATE4] and "address guard" in text
    box.postern_run(command=work, policy=text, check=True)


def test_what_a_rule_kept_from_a_private_address_is_not_learned(box):
    host = "metadata.example.com"
    work = f"curl -fs --resolve {host}:80:{METADATA} http://{host}/"
    observed = box.postern_run("--observe", "--allow", host, command=work)
    assert learn(box, observed.audit.path)[1]["policy"]["allow"] == []
    assert not box.witness.packets(METADATA)


@pytest.mark.parametrize(
    ("target", "rule", "verdict"),
    [
        (f"dns://{DB}", f"dns://{DB}", "allow"),
        (f"dns://{DB}", DB, "allow"),
        (DB, f"dns://{DB}", "deny"),
        (f"--address {PRIVATE4} dns://{DB}", f"dns://{DB}", "deny"),
        (f"udp://{TIME}:123", "udp://t*.example.com:123", "allow"),
        (f"udp://{TIME}:123", f"tcp://{TIME}:123", "deny"),
        (f"--address {PRIVATE4} udp://{TIME}:123", f"udp://{TIME}:123", "deny"),
        (f"--address fd00:100::100:200 {DB}", f"{{host: {DB}, addresses: ['fd00::/8']}}", "deny"),
        (f"--address fd00:100::100:201 {DB}", f"{{host: {DB}, addresses: ['fd00::/8']}}", "allow"),
    ],
)
def test_check_knows_the_forms(box, target, rule, verdict):
    assert check(box, target, rule)["verdict"] == verdict


def test_surface_knows_the_forms(box):
    public = {"*example.com": "com", "example.*": "*", "x*.github.io": "github.io"}
    others = "s3.*.example.com", "a-*.amazonaws.com", f"dns://{DB}", f"udp://{TIME}:123"
    entries = surface(box, *public, *others)
    found = {target: e["public_suffix"] for target, e in entries.items() if "public_suffix" in e}
    assert found == public
    assert "dns" in entries["s3.*.example.com"]["flags"]
    assert (entries[DB]["protocols"], entries[DB]["ports"], entries[DB]["flags"]) == (
        ["dns"],
        [],
        [],
    )
    assert entries[TIME]["protocols"] == ["udp"] and "uninspected" in entries[TIME]["flags"]
