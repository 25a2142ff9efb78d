# Claude Code, with ANTHROPIC_API_KEY, CLAUDE_CODE_OAUTH_TOKEN or its own log-in
version: 1
command: [claude]
allow:
  - {host: api.anthropic.com, ports: [443], methods: [GET, HEAD]}
  # The API is not to fetch, search, run code or call MCP servers for the sandbox.
  - host: api.anthropic.com
    ports: [443]
    methods: [POST]
    paths: [/v1/messages, /v1/messages/count_tokens]
    json:
      /tools/*/type: [custom, null, bash_*, text_editor_*, computer_*, memory_*, tool_search_tool_*]
      /mcp_servers/*: []
      /container: [null]
      /messages/*/content/*/source/type: [base64, text, content]
      /messages/*/content/*/source/content/*/source/type: [base64]
      /messages/*/content/*/content/*/source/type: [base64, text, content]
      /messages/*/content/*/content/*/source/content/*/source/type: [base64]
      /messages/*/content/*/content/content/source/type: [base64, text]
#if ANTHROPIC_API_KEY
  # It checks this at its first start.
  - {host: platform.claude.com, ports: [443], methods: [GET], paths: [/v1/oauth/hello]}
credentials:
  - {host: api.anthropic.com, header: x-api-key, env: ANTHROPIC_API_KEY}
#elif CLAUDE_CODE_OAUTH_TOKEN
  # It checks this at its first start.
  - {host: platform.claude.com, ports: [443], methods: [GET], paths: [/v1/oauth/hello]}
credentials:
  - {host: api.anthropic.com, prefix: Bearer, env: CLAUDE_CODE_OAUTH_TOKEN}
#else
  # Its own log-in. The agent holds that token, and these hosts take any account's.
  - https://platform.claude.com/
  - {host: api.anthropic.com, ports: [443], methods: [POST], paths: [/api/oauth/**]}
#endif
files:
  private: [~/.claude, .claude]
  # The spaces tell this file from a project's own.
  text: {.mcp.json: "{  \"mcpServers\": {  }  }\n"}
env:
  set:
    CLAUDE_CONFIG_DIR: ~/.claude
    # No telemetry, error reports, updates or downloads of plug-ins.
    CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1"
    CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL: "1"
    ENABLE_CLAUDEAI_MCP_SERVERS: "false"
