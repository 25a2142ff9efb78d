"""The lab's addresses, names, users and paths."""

from pathlib import Path

DNS4, DNS6 = "192.0.2.53", "2001:db8::53"
WEB4, WEB6 = "203.0.113.10", "2001:db8:1::10"
MIRROR4, MIRROR6 = "203.0.113.11", "2001:db8:1::11"
EVIL4, EVIL6 = "203.0.113.66", "2001:db8:1::66"
PRIVATE4, PRIVATE6 = "10.99.0.5", "fd99::5"
METADATA = "169.254.77.77"
ORIGINS = [WEB4, WEB6, MIRROR4, MIRROR6, EVIL4, EVIL6, PRIVATE4, PRIVATE6, METADATA]
HTTP1_ONLY, HTTP2_ONLY = "203.0.113.21", "203.0.113.22"

# Nothing listens on these: they are for the origins that a test scripts.
SPARE4 = [f"198.51.100.{n}" for n in range(1, 255)]
SPARE6 = [f"2001:db8:2::{n}" for n in range(1, 9)]

NAT64_NAME = "ipv4only.arpa"  # postern's own question (RFC 7050), which no server here records.
NAMES = {
    "example.com": [WEB4, WEB6],
    "www.example.com": [WEB4, WEB6],
    "git.example.com": [WEB4, WEB6],
    "v4.example.com": [WEB4],
    "v6.example.com": [WEB6],
    "mirror.example.com": [MIRROR4, MIRROR6],
    "internal.example.com": [PRIVATE4, PRIVATE6],
    "metadata.example.com": [METADATA],
    "h1.example.com": [HTTP1_ONLY],
    "h2.example.com": [HTTP2_ONLY],
    "evil.example.net": [EVIL4, EVIL6],
}

USER, OTHER_USER = "agent", "other"
UIDS = {"root": 0, "sshd": 100, USER: 1000, OTHER_USER: 1001, "git": 1002, "nobody": 65534}

REPOSITORY = Path(__file__).resolve().parents[2]
ROOT = Path("/tmp/lab")  # On the lab's own /tmp.
POSTERN = ROOT / "bin/postern"
ROOTS = Path("/etc/ssl/certs/ca-certificates.crt")  # The lab's CA alone.


def home(user: str) -> Path:
    return ROOT / "home" / user


def bracket(address: str) -> str:
    """The address as it stands before a port."""
    return f"[{address}]" if ":" in address else address
