# The OpenAI API, for a client that has an API key. Checked 2026-12-25 against the base URL of
# OpenAI's own client: src/openai/_client.py in https://github.com/openai/openai-python
#
# The API accepts any account's key, so it can carry data out.
# Left out: browser sign-in, ChatGPT and the regional endpoints.
version: 1
allow:
  - https://api.openai.com/
# Under `run`, Codex is told not to try the rest.
quiet: {raw.githubusercontent.com: codex}
files:
  text:
    /etc/codex/config.toml: |
      check_for_update_on_startup = false
      analytics.enabled = false
      feedback.enabled = false
      tui.show_tooltips = false
      features.api_key_model_discovery = false
      features.apps = false
      features.daemon_auto_start = false
      features.plugins = false
