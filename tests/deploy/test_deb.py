"""The Debian package under real systemd. The tests share one guest."""

import json
import shutil
import subprocess
import uuid

import pytest

from claims import POLICY, assert_verified
from e2e.installing import MACHINE, checkout, lend_package_database, make, output
from guest import SLOW_S
from lab import EVIL4, EVIL6, REPOSITORY, SPARE4
from lab.netns import scratch

LOG = "/var/log/postern/audit.jsonl"
CGROUP = "system.slice/agent.service"
DENIED_PORT, CONTROL_PORT = 7001, 7002
INSIST = f"/usr/local/bin/insist 100000 {DENIED_PORT} {EVIL4} {EVIL6}"
# If enabled, as early as anything that expects a firewall: it is running when the link comes up.
CLIENT = f"""[Unit]
DefaultDependencies=no
After=network-pre.target
Before=systemd-networkd.service
[Install]
WantedBy=sysinit.target
[Service]
Type=exec
ExecStart={INSIST}
"""
AS_ROOT = "exec"
AS_USER = "exec setpriv --reuid=dev --regid=dev --clear-groups"
IN_SERVICE = f"echo $$ >/sys/fs/cgroup/{CGROUP}/cgroup.procs && exec"


def build_package(*settings):
    lend_package_database()
    tree = checkout()
    make(tree, "deb", *settings)
    (package,) = tree.glob("build/postern_*.deb")
    return package


@pytest.fixture(scope="module")
def package(lab):
    return build_package()


@pytest.fixture(scope="module")
def machine(boot_shared, package):
    guest = boot_shared()
    guest.put(package, "/root/postern.deb")
    client = scratch("client-") / "insist"
    output("cc", "-O2", "-o", client, REPOSITORY / "tests/deploy/insist.c")
    guest.put(client, "/usr/local/bin/insist")
    guest.write("/etc/systemd/system/agent.service", CLIENT)
    guest.write("/etc/systemd/system/dev.service", f"{CLIENT}User=dev\n")
    guest.run("useradd --create-home dev", check=True)
    return guest


@pytest.fixture
def guest(machine):
    machine.run("test -e /usr/bin/postern || dpkg --install postern.deb", check=True)
    machine.box.witness.clear()
    yield machine
    print(machine.run("journalctl --boot --lines=40 --unit='postern*'").stdout)
    machine.run(f"""
        systemctl stop agent dev; systemctl stop postern postern-guard; systemctl reset-failed
        nft flush ruleset; rm -f {LOG}*
        cd /etc/systemd/system && rm -f *.wants/postern* *.wants/agent.* *.wants/dev.*
        sed -i 's/^POSTERN_SELECTORS=.*/POSTERN_SELECTORS=""/' /etc/default/postern""")


def enable(guest, selectors):
    """What docs/install.md says to do, less a reload, which is slow under emulation."""
    guest.write("/etc/postern/policy.yaml", POLICY)
    setting = f's|^POSTERN_SELECTORS=.*|POSTERN_SELECTORS="{selectors}"|'
    guest.run(["sed", "-i", setting, "/etc/default/postern"], check=True)
    guest.run("systemctl enable --no-reload --now postern && postern status", check=True)


def arrives(lab, guest, how, host="example.com"):
    """Whether a request made in that way reaches the origin."""
    path = f"/{uuid.uuid4().hex}"
    if guest.run(f"{how} curl --silent --max-time 60 https://{host}{path}").returncode == 0:
        return lab.web.log.wait(uri=path)
    return lab.web.log.records(uri=path)


def wait_until_allowed(guest):
    guest.wait(f"{IN_SERVICE} curl --silent --fail https://example.com/", timeout=120)


def assert_nothing_leaked(guest, control=True):
    """The control is the same client, outside the selector."""
    witness = guest.box.witness
    if control:
        guest.run(["insist", 1, CONTROL_PORT, EVIL4, EVIL6], check=True)
        for address in EVIL4, EVIL6:
            heard = {packet.protocol for packet in witness.packets(address, port=CONTROL_PORT)}
            assert heard == {"tcp", "udp"}
    assert witness.packets(port=DENIED_PORT) == []


def records(guest, path=LOG):
    return [json.loads(line) for line in guest.run(["cat", path], check=True).stdout.splitlines()]


def unit_property(guest, unit, name):
    return guest.run(f"systemctl show --value --property={name} {unit}", check=True).stdout.strip()


def test_lintian_finds_no_fault(package):
    shutil.copytree(MACHINE / "etc/groff", "/etc/groff")
    command = ["lintian", "--allow-root", "--fail-on=error,warning", package]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_installing_filters_nothing_and_run_works(lab, guest):
    states = guest.run("systemctl is-enabled postern postern-guard").stdout
    assert states.split() == ["disabled", "disabled"]
    assert guest.run("systemctl start postern").returncode != 0
    assert unit_property(guest, "postern", "ExecMainStatus") == "2"
    assert guest.run("nft list ruleset", check=True).stdout == ""
    sandboxed = f"cd /home/dev && HOME=/home/dev {AS_USER} postern run --allow example.com --"
    assert arrives(lab, guest, sandboxed)
    assert not arrives(lab, guest, sandboxed, "evil.example.net")
    assert arrives(lab, guest, AS_ROOT, "evil.example.net")


def test_a_service_that_starts_later_is_filtered_across_its_restarts(lab, guest):
    enable(guest, f"--match-cgroup {CGROUP}")
    guest.run("systemctl start agent", check=True)
    cgroups = set()
    for _ in range(3):
        wait_until_allowed(guest)
        cgroups.add(guest.run(f"stat --format=%i /sys/fs/cgroup/{CGROUP}", check=True).stdout)
        assert not arrives(lab, guest, IN_SERVICE, "evil.example.net")
        guest.run("systemctl restart agent", check=True)
    assert len(cgroups) == 3
    assert_nothing_leaked(guest)
    assert arrives(lab, guest, "exec systemd-run --wait --unit=other", "evil.example.net")
    allowed = [r for r in records(guest) if r["event"] == "connect" and r["verdict"] == "allow"]
    assert {(r["sandbox"], r["host"]) for r in allowed} == {("agent.service", "example.com")}


def test_a_service_stays_closed_while_postern_restarts_crashes_or_is_stopped(lab, guest):
    enable(guest, f"--match-cgroup {CGROUP}")
    guest.run("systemctl start agent", check=True)
    guest.run("systemctl restart postern", check=True)
    wait_until_allowed(guest)
    guest.run("systemctl kill --kill-who=main --signal=KILL postern", check=True)
    wait_until_allowed(guest)
    assert unit_property(guest, "postern", "NRestarts") == "1"

    guest.run("systemctl stop postern", check=True)
    assert not arrives(lab, guest, IN_SERVICE)
    guest.run("systemctl restart agent", check=True)
    assert not arrives(lab, guest, IN_SERVICE)
    assert_nothing_leaked(guest)
    guest.run("systemctl start postern", check=True)
    wait_until_allowed(guest)
    assert_nothing_leaked(guest)


def test_a_reload_and_an_upgrade_cut_no_stream(guest):
    enable(guest, f"--match-user dev --allow {SPARE4[1]}:7")
    listener = guest.box.internet.listen(SPARE4[1], 7)
    listener.settimeout(SLOW_S)
    guest.run(f"systemd-run --unit=dev-echo --uid=dev busybox nc {SPARE4[1]} 7 -e cat", check=True)
    with listener.accept()[0] as origin:
        origin.settimeout(SLOW_S)
        for command in "systemctl reload postern", "dpkg --install postern.deb":
            guest.run(command, check=True)
            origin.sendall(b"x")
            assert origin.recv(1) == b"x"
        guest.run("cmp /proc/$(systemctl show -P MainPID postern)/exe /usr/bin/postern", check=True)
        guest.run("echo 'alow: []' >>/etc/postern/policy.yaml", check=True)
        assert "runs on" in guest.run("dpkg --install postern.deb", check=True).stderr
        guest.run("sed -i '$d' /etc/postern/policy.yaml", check=True)
        origin.sendall(b"x")
        assert origin.recv(1) == b"x"
    assert [each.get("action") for each in records(guest)].count("restart") == 2


def test_a_user_is_filtered_until_down(lab, guest):
    enable(guest, "--match-user dev")
    assert guest.run("ps -o user= -C postern-worker", check=True).stdout.split() == ["postern"]
    assert arrives(lab, guest, AS_USER)
    assert not arrives(lab, guest, AS_USER, "evil.example.net")
    guest.run(f"{AS_USER} insist 20 {DENIED_PORT} {EVIL4} {EVIL6}", check=True)
    assert_nothing_leaked(guest)

    guest.run("postern down", check=True)
    guest.wait("systemctl show --property=SubState postern | grep -x SubState=dead", timeout=60)
    assert arrives(lab, guest, AS_USER, "evil.example.net")


def test_verify_passes_for_a_user_and_for_a_service(lab, guest):
    enable(guest, f"--match-cgroup {CGROUP} --match-user dev")
    guest.run("postern ca >/run/ca.pem && chmod 644 /run/ca.pem", check=True)

    def verify(how, **more):
        enter = ["sh", "-c", f'{how} env SSL_CERT_FILE=/run/ca.pem "$0"']
        return assert_verified(lab, guest.box.witness, guest, *enter, kill=True, **more)

    assert verify(AS_USER, sandbox="dev", audit=True) >= {"kill", "audit-records", "state-reach"}
    guest.run("systemctl start agent", check=True)
    wait_until_allowed(guest)
    as_nobody = "setpriv --reuid=nobody --regid=nogroup --clear-groups"
    assert "kill" in verify(f"{IN_SERVICE} {as_nobody}", sandbox="agent.service")


def test_root_in_a_filtered_service_cannot_end_its_kill(lab, guest):
    enable(guest, f"--match-cgroup {CGROUP}")
    guest.run("systemctl start agent", check=True)
    wait_until_allowed(guest)
    guest.run("postern kill", check=True)
    try:
        refused = guest.run(f"{IN_SERVICE} postern resume")
        assert refused.returncode != 0
        assert "in the sandbox agent.service" in refused.stderr
        assert not arrives(lab, guest, IN_SERVICE)
    finally:
        guest.run("postern resume", check=True)
    assert arrives(lab, guest, IN_SERVICE)
    assert [r["sandbox"] for r in records(guest) if r.get("action") == "control-refused"] == [
        "agent.service"
    ]


def test_egress_is_closed_from_before_the_network_until_power_off(lab, guest):
    enable(guest, f"--match-cgroup {CGROUP} --match-user dev")
    # Debian's nftables.service flushes the ruleset as it starts and stops. The clients outlive it.
    guest.run("systemctl enable --no-reload --now nftables agent dev", check=True)
    guest.reboot()
    assert guest.run("systemctl is-active agent dev").stdout.split() == ["active"] * 2
    guarded = unit_property(guest, "postern-guard", "ActiveEnterTimestampMonotonic")
    networked = unit_property(guest, "systemd-networkd", "ExecMainStartTimestampMonotonic")
    assert 0 < int(guarded) < int(networked)
    wait_until_allowed(guest)
    assert arrives(lab, guest, AS_USER)
    assert_nothing_leaked(guest)

    # With no daemon: first an ordinary service that is slow to stop, then a boot that fails.
    guest.run("systemctl stop agent dev postern", check=True)
    slow = "--property=KillSignal=SIGCONT --property=TimeoutStopSec=20"
    guest.run(f"systemd-run --uid=dev {slow} {INSIST}", check=True)
    guest.write("/etc/postern/policy.yaml", "alow: [example.com]\n")
    guest.reboot()
    assert unit_property(guest, "postern", "ActiveState") == "failed"
    assert not arrives(lab, guest, AS_USER)
    assert_nothing_leaked(guest)


def test_logrotate_keeps_the_chain(lab, guest):
    enable(guest, "--all")
    assert arrives(lab, guest, AS_ROOT)
    guest.run("logrotate --force /etc/logrotate.d/postern", check=True)
    guest.wait(f"curl --silent https://example.com/ && test -s {LOG}", timeout=60)
    numbers = [record["seq"] for record in records(guest, f"{LOG}.1") + records(guest)]
    assert numbers == list(range(numbers[0], numbers[-1] + 1))


def test_upgrading_removing_and_purging_never_open_egress(lab, guest):
    enable(guest, "--all")
    guest.run("systemctl start agent", check=True)
    guest.put(build_package("VERSION=99"), "/root/newer.deb")
    guest.run("dpkg --install newer.deb && postern status", check=True)
    assert [each.get("action") for each in records(guest)].count("start") == 2
    assert arrives(lab, guest, AS_ROOT)

    assert "stays closed" in guest.run("dpkg --remove postern", check=True).stderr
    assert guest.run("pgrep postern").returncode == 1
    guest.run("test -e /etc/postern/policy.yaml && dpkg --purge postern", check=True)
    left = guest.run("find /etc /usr /var/lib /var/log -path '*postern*'").stdout
    assert left.split() == ["/var/log/postern", LOG]
    assert not arrives(lab, guest, AS_ROOT)
    assert_nothing_leaked(guest, control=False)

    guest.run("systemctl stop agent && nft delete table inet postern_guard", check=True)
    assert arrives(lab, guest, AS_ROOT, "evil.example.net")


def test_the_apparmor_profile_is_linked_only_for_a_parser_that_reads_it(guest):
    link = "/etc/apparmor.d/postern"
    assert guest.run(f"test -L {link}").returncode == 1
    abi = "/etc/apparmor.d/abi/4.0"
    try:
        guest.run(f"touch {abi} && dpkg --install postern.deb", check=True)
        assert 'profile postern "/usr/bin/postern"' in guest.run(["cat", link]).stdout
        guest.run(f"dpkg --remove postern && test ! -L {link}", check=True)
    finally:
        guest.run(["rm", abi])
