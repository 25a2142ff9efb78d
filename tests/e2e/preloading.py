"""Libraries that a test preloads into postern, and steers through shared memory."""

import mmap
from pathlib import Path


def preload(box, name):
    """Builds NAME.c. Returns postern's environment, and the 32 bytes that the library maps."""
    library, shared = box.dir / f"{name}.so", box.dir / f"{name}.so.shared"
    source = Path(__file__).with_name(f"{name}.c")
    box.run(["gcc", "-D_GNU_SOURCE", "-shared", "-fPIC", "-o", library, source], check=True)
    shared.write_bytes(bytes(32))
    env = {"LD_PRELOAD": str(library), "ASAN_OPTIONS": "verify_asan_link_order=0"}
    with shared.open("r+b") as file:
        return env, memoryview(mmap.mmap(file.fileno(), 0))
