# The Claude API, for a client that has an API key. Checked 2026-12-25 against
# https://platform.claude.com/docs/en/api/overview, and 2026-12-31 with Claude Code 2.1.358, which
# does not start without the second host.
#
# Both accept any account's key, so they can carry data out.
# Left out: browser sign-in, updates and telemetry.
version: 1
allow:
  - https://api.anthropic.com/
  - https://platform.claude.com/
