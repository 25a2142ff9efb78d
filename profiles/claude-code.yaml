# Claude Code, with ANTHROPIC_API_KEY, CLAUDE_CODE_OAUTH_TOKEN or its own log-in
version: 1
command: [claude]
allow:
  - https://api.anthropic.com/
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
