"""Each target's first inputs, by name, and the words that the fuzzer may insert."""

from . import bodies, documents, redact, scripts, session, wire

SEEDS = {
    **wire.SEEDS,
    **documents.SEEDS,
    **scripts.SEEDS,
    "redact": redact.SEEDS,
    "session": session.SEEDS,
} | bodies.SEEDS
WORDS = {
    **wire.WORDS,
    **documents.WORDS,
    **scripts.WORDS,
    "redact": redact.WORDS,
    "session": session.WORDS,
} | bodies.WORDS
