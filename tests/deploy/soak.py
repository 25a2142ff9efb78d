"""`make soak`: runs tests/bench/soak.py in a guest, so that a kernel's fault costs no machine."""

import os
import re
import shlex
import shutil
from pathlib import Path

from bench.nginx import STREAM_MODULE

FAULT = re.compile(r"BUG:|Oops|Kernel panic|general protection|WARNING: CPU")
DAY_S = 24 * 3600


def test_the_soak(boot, cache):
    guest = boot(memory_mib=3072, cpus=2)
    checkout, program = guest.put_checkout(), Path(os.environ["POSTERN"])
    for name in "postern", "traffic":
        guest.put(program.with_name(name), f"/usr/local/bin/{name}")
    guest.put(STREAM_MODULE, STREAM_MODULE)
    guest.run("dmesg --console-level info", check=True)
    soak = ["python3", "-m", "bench.soak", *shlex.split(os.environ.get("POSTERN_SOAK_FLAGS", ""))]
    variables = "POSTERN=/usr/local/bin/postern", f"PYTHONPATH={checkout}/tests"
    try:
        done = guest.run(["env", *variables, *soak], timeout=DAY_S)
    finally:
        shutil.copy(guest.console, cache / "soak-console.log")
    print(done.stdout, done.stderr)
    assert not FAULT.search(guest.console.read_text(errors="replace")), "see soak-console.log"
    assert done.returncode == 0
