"""A small internet in sealed namespaces. tests/README.md draws it."""

from .audit import Audit, Record
from .box import Box, Lab
from .netns import Namespace
from .postern import Daemon, Guard, Run
from .postgres import Postgres
from .seal import seal
from .squid import Squid
from .topology import (
    DNS4,
    DNS6,
    EVIL4,
    EVIL6,
    HTTP1_ONLY,
    HTTP2_ONLY,
    METADATA,
    MIRROR4,
    MIRROR6,
    OTHER_USER,
    POSTERN,
    PRIVATE4,
    PRIVATE6,
    REPOSITORY,
    SPARE4,
    SPARE6,
    USER,
    WEB4,
    WEB6,
)
from .wait import PATIENCE_S, wait_for

__all__ = [
    "DNS4", "DNS6", "EVIL4", "EVIL6", "HTTP1_ONLY", "HTTP2_ONLY", "METADATA", "MIRROR4", "MIRROR6",
    "OTHER_USER", "PATIENCE_S", "POSTERN", "PRIVATE4", "PRIVATE6", "REPOSITORY", "SPARE4", "SPARE6",
    "USER", "WEB4", "WEB6", "Audit", "Box", "Daemon", "Guard", "Lab", "Namespace", "Postgres",
    "Record", "Run", "Squid", "seal", "wait_for",
]  # fmt: skip
