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
      # Requests that postern can read: no WebSocket and no zstd.
      web_search = "disabled"
      features.enable_request_compression = false
      features.image_generation = false
      model_provider = "openai-https"
      model_providers.openai-https = {name = "OpenAI", requires_openai_auth = true}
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
  - {host: chatgpt.com, ports: [443], methods: [GET, HEAD]}
  - host: chatgpt.com
    ports: [443]
    methods: [POST]
    paths: [/backend-api/codex/responses, /backend-api/codex/responses/compact]
    json:
      /tools/*/type: [function, custom, namespace, tool_search, local_shell, apply_patch]
      /tools/*/tools/*/type: [function, custom]
      /input/*/tools/*/type: [function, custom, namespace, tool_search, local_shell, apply_patch]
      /input/*/tools/*/tools/*/type: [function, custom]
      /input/*/content/*/image_url: ["data:*", null]
      /input/*/content/*/file_url: [null]
      /input/*/output/*/image_url: ["data:*", null]
      /input/*/output/*/file_url: [null]
      /prompt: [null]
#endif
  - {host: api.openai.com, ports: [443], methods: [GET, HEAD]}
  # The API is not to fetch, search, run code or call MCP servers for the sandbox.
  - host: api.openai.com
    ports: [443]
    methods: [POST]
    paths: [/v1/responses, /v1/responses/compact]
    json:
      /tools/*/type: [function, custom, namespace, tool_search, local_shell, apply_patch]
      /tools/*/tools/*/type: [function, custom]
      /input/*/tools/*/type: [function, custom, namespace, tool_search, local_shell, apply_patch]
      /input/*/tools/*/tools/*/type: [function, custom]
      /input/*/content/*/image_url: ["data:*", null]
      /input/*/content/*/file_url: [null]
      /input/*/output/*/image_url: ["data:*", null]
      /input/*/output/*/file_url: [null]
      /prompt: [null]
