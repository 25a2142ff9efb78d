# A workload that reaches only what policy/policy.yaml allows. See docs/compose.md.
name: sandbox

x-locked: &locked
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  # Owns the network namespace and closes it, so the rules outlive a restart of postern.
  # Networks and published ports go here.
  netns:
    <<: *locked
    image: postern:latest
    build: ..
    pull_policy: never
    command: [guard, --all, --hold]
    cap_add: [NET_ADMIN]
    restart: unless-stopped

  postern:
    <<: *locked
    image: postern:latest
    pull_policy: never
    command:
      - daemon
      - --all
      - --policy=/etc/postern/policy.yaml
      - --watch
      - --audit=/var/log/postern/audit.jsonl
      - --run-as=postern
      - --trust-dir=/run/postern-trust
    network_mode: service:netns
    # NET_ADMIN for the rules; the other two give the worker a user of its own.
    cap_add: [NET_ADMIN, SETUID, SETGID]
    volumes:
      - ./policy:/etc/postern:ro
      - audit:/var/log/postern
      # The control socket and the CA's key are here, so no other service may mount it.
      - state:/var/lib/postern
      - trust:/run/postern-trust
    secrets: [api]
    healthcheck:
      test: [CMD, postern, status]
      interval: 10s
    restart: unless-stopped

  workload:
    <<: *locked
    image: ${WORKLOAD_IMAGE:-buildpack-deps:bookworm-curl}
    command: [sleep, infinity]
    init: true
    user: "1000:1000"
    # `postern verify` runs its probe from here.
    tmpfs: ["/tmp:exec"]
    volumes:
      - trust:/run/postern-trust:ro
    env_file: trust.env
    network_mode: service:netns
    depends_on:
      postern:
        condition: service_healthy
    # Docker's own restarts ignore depends_on. But this link exists only in a namespace that is
    # closed, and without it the container does not start. The value does not matter.
    sysctls:
      net.ipv4.conf.postern.forwarding: 0
    restart: unless-stopped

volumes:
  audit:
  state:
  trust:

secrets:
  # It keeps its owner and mode, and postern has no capability to override them.
  api:
    file: ${API_TOKEN_FILE:-./example-token}
