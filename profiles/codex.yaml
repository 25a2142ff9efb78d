# Codex, with CODEX_API_KEY, OPENAI_API_KEY or its own log-in
version: 1
command: [codex]
# It fetches announcements there, and no setting stops that.
quiet: {raw.githubusercontent.com: codex}
files:
  private: [~/.codex]
  text:
    # It warns of a directory of this name, so a file holds the place.
    .codex: "postern removes this file when its run ends.\n"
    # No telemetry, updates or downloads of plug-ins. The user's own config.toml comes first.
    /etc/codex/config.toml: |
      check_for_update_on_startup = false
      analytics.enabled = false
      feedback.enabled = false
      tui.show_tooltips = false
      features.api_key_model_discovery = false
      features.apps = false
      features.daemon_auto_start = false
      features.plugins = false
#if CODEX_API_KEY
    ~/.codex/auth.json: |
      {"auth_mode": "apikey", "OPENAI_API_KEY": "postern-placeholder-not-a-secret"}
credentials:
  - {host: api.openai.com, prefix: Bearer, env: CODEX_API_KEY}
allow:
#elif OPENAI_API_KEY
    ~/.codex/auth.json: |
      {"auth_mode": "apikey", "OPENAI_API_KEY": "postern-placeholder-not-a-secret"}
credentials:
  - {host: api.openai.com, prefix: Bearer, env: OPENAI_API_KEY}
allow:
#else
allow:
  # Its own log-in. The agent holds that token, and these hosts take any account's.
  - https://auth.openai.com/
  - https://chatgpt.com/
#endif
  - https://api.openai.com/
