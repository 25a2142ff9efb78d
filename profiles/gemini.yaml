# Gemini CLI, with GEMINI_API_KEY or its own log-in
version: 1
command: [gemini]
files:
  # postern turns telemetry and updates off in the private copy of settings.json.
  private: [~/.gemini, .gemini]
allow:
  - https://generativelanguage.googleapis.com/
#if GEMINI_API_KEY
credentials:
  - {host: generativelanguage.googleapis.com, header: x-goog-api-key, env: GEMINI_API_KEY}
#else
  # Its own log-in. The agent holds that token, and these hosts take any account's.
  - https://oauth2.googleapis.com/
  - https://cloudcode-pa.googleapis.com/
  - {host: www.googleapis.com, ports: [443], methods: [GET], paths: [/oauth2/v2/userinfo]}
env:
  # No browser can be started from the sandbox, so it shows a link and asks for a code.
  set: {NO_BROWSER: "true"}
#endif
