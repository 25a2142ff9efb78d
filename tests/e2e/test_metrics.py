"""--metrics, the worker's confinement, and the share of connections that a sandbox may hold."""

import contextlib
import re
import resource
from pathlib import Path

import pytest

from lab import EVIL4, SPARE4, wait_for
from lab.postern import children

METRICS = ["curl", "-fsS", "http://127.0.0.1:9400/metrics"]
HEALTH = ["curl", "-fsS", "http://127.0.0.1:9400/healthz"]


def test_health_is_served_while_postern_enforces(box):
    inside = box.daemon("--metrics", ":9400")
    assert inside.run(HEALTH).stdout == "ok\n"
    assert box.internet.run(f"curl -fsS http://[{box.address6}]:9400/healthz").stdout == "ok\n"
    assert "404" in inside.run("curl -fsS http://127.0.0.1:9400/policy").stderr
    inside.kill_worker()
    wait_for(lambda: inside.run(HEALTH).stdout == "ok\n", "health")
    inside.stop()
    assert inside.run(HEALTH).returncode != 0


def test_metrics_count_every_denial_and_take_no_label_from_the_workload(box):
    inside = box.daemon("--allow", "example.com", "--metrics", "localhost:9400")
    inside.run(["curl", "-fsS", "https://example.com/"], check=True)
    inside.audit.wait(event="close")
    for number in range(30):
        client = inside.connect(EVIL4, 80)
        client.sendall(b"GET / HTTP/1.1\r\nHost: h%d.example\r\n\r\n" % (number % 10))
        assert client.recv(12) == b"HTTP/1.1 403"
    denied = 'postern_events_total{event="request",verdict="deny",reason="not-allowed"} 30\n'
    wait_for(lambda: denied in inside.run(METRICS).stdout, denied)
    inside.kill_worker()
    page = inside.run(METRICS, check=True).stdout
    series = dict(line.rsplit(" ", 1) for line in page.splitlines() if line[0] != "#")
    assert series["postern_denials_total"] == "30"
    assert int(series['postern_bytes_total{direction="down"}']) > 0
    assert "example" not in page


def test_idle_clients_cannot_keep_a_probe_out(box):
    inside = box.daemon("--metrics", "127.0.0.1:9400")
    for _ in range(100):
        inside.connect("127.0.0.1", 9400)
    assert inside.run([*HEALTH, "--max-time", "4"]).stdout == "ok\n"


@pytest.mark.parametrize("address", ["9400", "example.com:1", ":0"])
def test_a_bad_address_starts_nothing(box, address):
    assert box.postern("daemon", "--all", "--metrics", address).returncode == 2
    assert box.run("nft list ruleset").stdout == ""


def test_the_children_are_confined(box):
    inside = box.daemon("--metrics", "127.0.0.1:9400")
    inside.run(HEALTH, check=True)
    found = {}
    for pid in children(inside.process.pid):
        status = dict(re.findall(r"(\w+):\s+(\S+)", Path(f"/proc/{pid}/status").read_text()))
        assert (status["Seccomp"], status["NoNewPrivs"], status["Uid"]) == ("2", "1", "65534")
        found[status["Name"]] = int(status["CapPrm"], 16)
    assert found == {"postern-worker": 0, "postern-marker": 1 << 12, "postern-metrics": 0}


def test_past_its_descriptors_postern_refuses_and_then_recovers(box):
    def few_descriptors():
        resource.setrlimit(resource.RLIMIT_NOFILE, (600, 600))

    listener = box.internet.listen(SPARE4[0], 7)
    inside = box.daemon("--allow", f"{SPARE4[0]}:7", preexec_fn=few_descriptors)
    clients = []
    for _ in range(160):
        with contextlib.suppress(ConnectionResetError):  # A refusal may overtake connect().
            clients.append(inside.connect(SPARE4[0], 7))
    origins = [box.internet.accept(listener) for _ in range(150)]
    inside.audit.wait(verdict="deny", reason="limit")
    for each in clients + origins:
        each.close()
    wait_for(lambda: len(inside.audit.records(event="close")) == 150, "all to close")
    inside.connect(SPARE4[0], 7).sendall(b"x")
    assert box.internet.accept(listener).recv(1) == b"x"
