# A service in front of Redis and two nodes. See docs/deployment.md.
name: pedelec-cluster

x-redis-password: &redis-password
  REDIS_PASSWORD: ${REDIS_PASSWORD:?set it to the output of openssl rand -hex 32}

x-cluster-member: &cluster-member
  extends: { file: compose.yaml, service: service }
  environment: *redis-password
  # The URL goes in a config file, because every user of the host can read a command line.
  entrypoint:
    - sh
    - -ec
    - |
      printf '{"redis": "redis://:%s@redis:6379"}' "$$REDIS_PASSWORD" > /tmp/pedelec.json
      exec pedelec --config /tmp/pedelec.json "$$@"
    - sh
  networks: [default, queue]
  depends_on: [redis]

services:
  service:
    <<: *cluster-member
    command: [serve, --host, 0.0.0.0, --workspace-root, /srv/workspaces]

  node:
    <<: *cluster-member
    command: [worker, --workspace-root, /srv/workspaces]
    ports: !reset []
    healthcheck: !reset null
    deploy: { replicas: 2 }

  redis:
    image: redis:8
    user: redis
    environment: *redis-password
    command:
      - sh
      - -ec
      - |
        printf 'requirepass %s\n' "$$REDIS_PASSWORD" > /tmp/redis.conf
        exec redis-server /tmp/redis.conf --appendonly yes --maxmemory 1gb --maxmemory-policy noeviction
    volumes: ["redis:/data"]
    networks: [queue]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped

networks:
  # Whoever can use Redis can run scripts in every Workspace.
  queue: { internal: true }

volumes:
  redis:
  state:
  workspaces:
