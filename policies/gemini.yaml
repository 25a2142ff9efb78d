# The Gemini API, for a client that has an API key. Checked 2026-12-31 with Gemini CLI 0.72.0.
#
# The API accepts any account's key, so it can carry data out.
# Left out: browser sign-in, Vertex AI and telemetry.
version: 1
allow:
  - https://generativelanguage.googleapis.com/
