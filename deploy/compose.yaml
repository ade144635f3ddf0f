# One service with its own worker pool. See docs/deployment.md.
name: pedelec

services:
  service:
    build: ..
    ports:
      # The service has no TLS, so the port is published on loopback only.
      - 127.0.0.1:7335:7335
    environment:
      PEDELEC_SECRETS_KEY: ${PEDELEC_SECRETS_KEY:-}
    volumes:
      - state:/var/lib/pedelec
      - workspaces:/srv/workspaces
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    mem_limit: 4g
    pids_limit: 4096
    # The drain takes up to 30 s.
    stop_grace_period: 45s
    restart: unless-stopped
    healthcheck:
      test: [CMD, node, -e, "fetch('http://127.0.0.1:7335/healthz').then(({ ok }) => process.exit(ok ? 0 : 1))"]

volumes:
  state:
  workspaces:
