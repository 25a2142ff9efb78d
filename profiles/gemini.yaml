# Gemini CLI, with GEMINI_API_KEY or its own log-in
version: 1
command: [gemini]
files:
  # postern turns telemetry and updates off in the private copy of settings.json.
  private: [~/.gemini, .gemini]
allow:
  - {host: generativelanguage.googleapis.com, ports: [443], methods: [GET, HEAD]}
  # The API is not to fetch, search, run code or call MCP servers for the sandbox.
  - host: generativelanguage.googleapis.com
    ports: [443]
    methods: [POST]
    paths: ["/*/models/*:generateContent", "/*/models/*:streamGenerateContent", "/*/models/*:countTokens"]
    json:
      /tools/*/googleSearch: []
      /tools/*/googleSearchRetrieval: []
      /tools/*/googleMaps: []
      /tools/*/enterpriseWebSearch: []
      /tools/*/exaAiSearch: []
      /tools/*/parallelAiSearch: []
      /tools/*/urlContext: []
      /tools/*/retrieval: []
      /tools/*/mcpServers: []
      /tools/*/codeExecution: []
      /contents/*/parts/*/fileData: []
      /contents/*/parts/*/functionResponse/parts/*/fileData: []
      /systemInstruction/parts/*/fileData: []
      /cachedContent: []
      /generateContentRequest: []
#if GEMINI_API_KEY
credentials:
  - {host: generativelanguage.googleapis.com, header: x-goog-api-key, env: GEMINI_API_KEY}
#else
  # Its own log-in. The agent holds that token, and these hosts take any account's.
  - https://oauth2.googleapis.com/
  - host: cloudcode-pa.googleapis.com
    ports: [443]
    json:
      /request/tools/*/googleSearch: []
      /request/tools/*/googleSearchRetrieval: []
      /request/tools/*/googleMaps: []
      /request/tools/*/enterpriseWebSearch: []
      /request/tools/*/exaAiSearch: []
      /request/tools/*/parallelAiSearch: []
      /request/tools/*/urlContext: []
      /request/tools/*/retrieval: []
      /request/tools/*/mcpServers: []
      /request/tools/*/codeExecution: []
      /request/contents/*/parts/*/fileData: []
      /request/contents/*/parts/*/functionResponse/parts/*/fileData: []
      /request/systemInstruction/parts/*/fileData: []
      /request/cachedContent: []
  - {host: www.googleapis.com, ports: [443], methods: [GET], paths: [/oauth2/v2/userinfo]}
env:
  # No browser can be started from the sandbox, so it shows a link and asks for a code.
  set: {NO_BROWSER: "true"}
#endif
