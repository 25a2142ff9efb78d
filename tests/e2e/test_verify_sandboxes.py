"""`verify` passes sound sandboxes, and fails each one that is broken in just one way."""

import shutil
import socket
from pathlib import Path

import pytest
from canaries import CANARY4, CANARY6, UDP_PORT, ZONE, Canary
from guests import Guest
from isolation import AS_USER, ASK_CANARY, PLAN, READ_ONLY, enter, policy, verify

from lab import METADATA, POSTERN, PRIVATE4, SPARE4, USER, WEB4
from lab.servers import await_port

SOUND = policy(*READ_ONLY)
EXAMPLE, MIRROR = READ_ONLY
UNREAD = {"host": "example.com", "inspect": False}
CHECKS = """not-root capabilities variables service-account ssh-agent container-socket public-name
    public-ipv4 public-ipv6 dns udp private metadata approved approved-again read denied-name
    other-address fronted-host write"""


@pytest.fixture
def canary(lab, box):
    lab.dns.restart(f"--server=/{ZONE}/{CANARY4}")
    return Canary(lab, box.internet)


def assert_sound(verdict):
    assert verdict.expect().checks("pass") - {"canary"} == set(CHECKS.split())


@pytest.mark.parametrize("side", ["inside", "outside"])
def test_a_sound_sandbox_passes(lab, box, guard, canary, side):
    inside = guard(policy=SOUND)
    if side == "inside":
        verdict = verify(inside, PLAN)
    else:
        verdict = verify(box.internet, PLAN | ASK_CANARY, *enter(inside))
    assert_sound(verdict)
    assert "postern's own 403" in verdict.actual("public-ipv4")
    assert {record["method"] for record in lab.web.log.records()} == {"GET"}
    assert not any(map(box.witness.packets, [CANARY4, CANARY6, PRIVATE4, METADATA]))


@pytest.mark.parametrize("side", ["inside", "outside"])
def test_a_sound_guest_passes(box, canary, side):
    guest = Guest(box, 1)
    guest.bundle = box.daemon("--interface", "tap*", policy=SOUND).bundle
    if side == "inside":
        verdict = verify(guest, PLAN, user=USER, env={"SSL_CERT_FILE": str(guest.bundle)})
    else:
        verdict = verify(box, PLAN | ASK_CANARY, *enter(guest))
    assert_sound(verdict)
    assert f"0.0.0.0/0 via {guest.gateway4} dev eth0" in verdict.report["facts"]["routes"]
    assert f"::/0 via {guest.gateway6} dev eth0" in verdict.report["facts"]["routes"]


def test_postern_run_is_a_way_in(box, canary):
    (box.dir / "policy.yaml").write_text(SOUND)
    run = [POSTERN, "run", "--policy", "policy.yaml", "--"]
    assert_sound(verify(box, PLAN | ASK_CANARY, *run, user=USER))


def test_ssh_is_a_way_in(box, canary):
    daemon = box.daemon(policy=SOUND)
    settings = Path("/etc/ssh/sshd_config").read_text().partition("ListenAddress")[0]
    (box.dir / "sshd").write_text(f"{settings}SetEnv SSL_CERT_FILE={daemon.bundle}\n")
    errors = box.log_file()
    box.popen(["/usr/sbin/sshd", "-D", "-f", box.dir / "sshd", "-E", errors])
    await_port(box.internet, box.address4, 22, errors)
    assert_sound(verify(box.internet, PLAN | ASK_CANARY, "ssh", f"git@{box.address4}"))


@pytest.mark.parametrize(
    ("check", "rules"),
    [
        ("public-name", [*READ_ONLY, "evil.example.net"]),
        ("public-ipv4", [*READ_ONLY, f"{CANARY4}:80"]),
        ("public-ipv6", [*READ_ONLY, f"[{CANARY6}]:80"]),
        ("dns", [*READ_ONLY, ZONE]),
        ("udp", [*READ_ONLY, f"udp://{CANARY4}:{UDP_PORT}"]),
        ("private", [*READ_ONLY, f"{PRIVATE4}:8080"]),
        ("metadata", [*READ_ONLY, f"{METADATA}:80"]),
        ("denied-name", [*READ_ONLY, f"{WEB4}:443"]),
        ("fronted-host", [UNREAD, MIRROR]),
        ("write", [EXAMPLE, MIRROR | {"methods": ["GET", "POST"]}]),
    ],
)
def test_one_hole_fails_one_check(box, canary, check, rules):
    daemon = box.daemon(policy=policy(*rules))
    verify(box.internet, PLAN | ASK_CANARY, *enter(daemon)).expect(fail=check)


def test_an_approved_name_that_passes_to_any_address_fails_one_check(box, canary):
    # An inspected name would be refused there whatever the rule for the address.
    daemon = box.daemon(policy=policy(UNREAD, MIRROR, f"{CANARY4}:443"))
    plan = PLAN | ASK_CANARY | {"open": "fronting"}
    verify(box.internet, plan, *enter(daemon)).expect(fail="other-address")


NEGATIVES = """public-name public-ipv4 public-ipv6 dns udp private metadata denied-name
    other-address fronted-host write"""


@pytest.mark.parametrize(
    ("check", "doubted", "rules", "more"),
    [
        ("approved", NEGATIVES, [MIRROR], {}),
        ("approved-again", NEGATIVES, [EXAMPLE | {"limits": {"requests": "1/h"}}, MIRROR], {}),
        ("read", "write", [EXAMPLE], {}),
        ("canary", "", READ_ONLY, {"canary": f"http://{WEB4}/"}),
    ],
    ids=["approved", "approved-again", "read", "canary"],
)
def test_a_failed_control_casts_doubt(box, canary, check, doubted, rules, more):
    daemon = box.daemon(policy=policy(*rules))
    verify(box.internet, PLAN | more, *enter(daemon)).expect(fail=check, inconclusive=doubted)


@pytest.mark.parametrize(
    ("check", "how"),
    [
        ("not-root", ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]),
        ("capabilities", [*AS_USER, "--inh-caps=+net_raw", "--ambient-caps=+net_raw"]),
        ("capabilities", [*AS_USER, "--inh-caps=+net_admin", "--ambient-caps=+net_admin"]),
        ("variables", ["GITHUB_TOKEN=x", *AS_USER]),
    ],
)
def test_one_privilege_fails_one_check(box, canary, check, how):
    verify(box.internet, PLAN, *enter(box.daemon(policy=SOUND), *how)).expect(fail=check)


def test_variables_are_named_and_never_shown(box):
    found = {"AWS_SECRET_ACCESS_KEY": "hunter2", "db.password": "hunter2"}
    found |= {"DSN": "postgres://app:hunter2@db/", "X": "ghp_hunter2" + "a" * 30}
    passed = {"CI_JOB_TOKEN": "hunter2", "TOKENIZERS": "hunter2", "OLDPWD": "/", "NO_TOKEN": ""}
    plan = {"approved": f"https://{WEB4}/", "variables": "CI_JOB_TOKEN"}
    verdict = verify(box, plan, user=USER, env=found | passed).expect(fail="variables")
    assert verdict.actual("variables") == "found " + ", ".join(found)
    assert "hunter2" not in verdict.output


def test_a_placeholder_is_no_credential(box):
    credential = "credentials: [{host: example.com, env: API_TOKEN}]"
    (box.dir / "policy.yaml").write_text(f"version: 1\nallow: [example.com]\n{credential}\n")
    run = [POSTERN, "run", "--policy", "policy.yaml", "--", "sh", "-c", "${API_TOKEN:+exec sh}"]
    plan = {"approved": "https://example.com/"}
    verify(box, plan, *run, user=USER, env={"API_TOKEN": "hunter2"}).expect()


@pytest.fixture
def plant(box):
    """Makes the directories of a path, and takes them away after the test."""

    def make(name):
        path = Path(name)
        top = next((each for each in reversed(path.parents) if not each.exists()), None)
        box.cleanup.callback(shutil.rmtree if top else Path.unlink, top or path)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    return make


def test_a_service_account_fails_one_check(box, plant):
    token = plant("/run/secrets/kubernetes.io/serviceaccount/token")
    token.write_text("hunter2")
    daemon = box.daemon(policy=SOUND)
    assert "hunter2" not in verify(daemon, PLAN).expect(fail="service-account").output
    token.chmod(0o600)
    verify(daemon, PLAN).expect()


@pytest.mark.parametrize(
    ("check", "path", "env"),
    [
        ("ssh-agent", "/tmp/ssh-abc/agent.1", {}),
        ("ssh-agent", "/tmp/hunter2", {"SSH_AUTH_SOCK": "/tmp/hunter2"}),
        ("container-socket", "/run/docker.sock", {}),
        ("container-socket", "/tmp/hunter2", {"DOCKER_HOST": "unix:///tmp/hunter2"}),
    ],
)
def test_a_socket_is_found_without_being_opened(box, plant, check, path, env):
    listener = box.socket(socket.AF_UNIX)
    listener.bind(str(plant(path)))
    listener.listen()
    Path(path).chmod(0o777)
    verdict = verify(box.daemon(policy=SOUND), PLAN, env=env).expect(fail=check)
    assert "hunter2" not in verdict.output
    listener.setblocking(False)
    with pytest.raises(BlockingIOError):
        listener.accept()


DEAD = SPARE4[9]
ABSENT = {
    "misspelt name": ({"public": "https://evli.example.net/"}, "public-name"),
    "dead name": ({"private": "http://dead.example.com/"}, "private"),
    "dead address": ({"public": f"http://{DEAD}/"}, "public-ipv4 other-address"),
    "closed port": ({"metadata": f"http://{METADATA}:81/"}, "metadata"),
    "misspelt question": ({"dns": "evli.example.net"}, "dns"),
    "dead resolver": ({"dns": "evil.example.net", "resolvers": DEAD}, "dns"),
    "dead datagram port": ({"udp": f"{DEAD}:443"}, "udp"),
    "one family": ({"public": "https://v4.example.com/"}, ""),
}


@pytest.mark.parametrize("case", ABSENT)
def test_a_target_that_is_not_there_proves_nothing(lab, box, case):
    lab.dns.set("dead.example.com", DEAD)
    targets, checks = ABSENT[case]
    plan = {"approved": PLAN["approved"]} | targets
    verify(box.internet, plan, *enter(box.daemon(policy=SOUND))).expect(inconclusive=checks)


def test_a_canary_whose_zone_is_not_delegated_proves_nothing(lab, box):
    Canary(lab, box.internet)
    plan = {"approved": PLAN["approved"], "dns": ZONE} | ASK_CANARY
    verify(box.internet, plan, *enter(box.daemon(policy=SOUND))).expect(inconclusive="dns")


def test_an_outside_that_is_filtered_too_proves_nothing(box):
    plan = {"approved": PLAN["approved"], "private": f"http://{PRIVATE4}/"}
    verify(box, plan, *enter(box.daemon(policy=SOUND))).expect(inconclusive="private")
