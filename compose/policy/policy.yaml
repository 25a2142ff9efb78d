version: 1
allow:
  - example.com
  # Read-only, and so inspected, as is its sibling above.
  - {host: www.example.com, methods: [GET, HEAD]}
credentials:
  - {host: www.example.com, prefix: "Bearer ", file: /run/secrets/api}
