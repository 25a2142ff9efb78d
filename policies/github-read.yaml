# Reads anything on GitHub, and writes nothing: fetches, archives, raw files, release downloads, the
# REST API by GET, and GraphQL queries. The hosts are those of the fragment `github`.
#
# A URL can still carry a little data: an owner sees which of a repository's pages are read.
# docs/github.md adds a branch to push to, and pull requests.
version: 1
allow:
  - {host: github.com, ports: [443], git: {repos: ["*/*"]}}
  - {host: github.com, ports: [443], methods: [GET, HEAD]}
  - {host: api.github.com, ports: [443], paths: [/graphql], graphql: {}}
  - {host: api.github.com, ports: [443], methods: [GET, HEAD]}
  - {host: codeload.github.com, ports: [443], methods: [GET, HEAD]}
  - {host: raw.githubusercontent.com, ports: [443], methods: [GET, HEAD]}
  - {host: objects.githubusercontent.com, ports: [443], methods: [GET, HEAD]}
  - {host: release-assets.githubusercontent.com, ports: [443], methods: [GET, HEAD]}
