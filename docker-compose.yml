# Two master nodes, two backup nodes and Redis, published on 127.0.0.1 only.
# Nothing is saved: a server that restarts is empty.
#
#   cp .env.example .env    # optional: change ports and images there
#   docker compose up -d    # or: docker-compose up -d

x-health: &health
  interval: 5s
  timeout: 3s
  retries: 3

x-memcached: &memcached
  image: ${MEMCACHED_IMAGE:-memcached:1.6}
  command: [memcached, --memory-limit=64, --threads=2]
  healthcheck:
    <<: *health
    # A frozen server still accepts connections, so ask for an answer.
    # Alpine images have nc; Debian ones have bash.
    test: >-
      { printf 'version\r\nquit\r\n' | nc -w 2 127.0.0.1 11211 ||
      bash -c 'exec 3<>/dev/tcp/127.0.0.1/11211 && echo version >&3 && head -n 1 <&3'; }
      2>/dev/null | grep VERSION

services:
  master-1:
    <<: *memcached
    ports: ["127.0.0.1:${MASTER_1_PORT:-11221}:11211"]

  master-2:
    <<: *memcached
    ports: ["127.0.0.1:${MASTER_2_PORT:-11222}:11211"]

  backup-1:
    <<: *memcached
    ports: ["127.0.0.1:${BACKUP_1_PORT:-11231}:11211"]

  backup-2:
    <<: *memcached
    ports: ["127.0.0.1:${BACKUP_2_PORT:-11232}:11211"]

  redis:
    image: ${REDIS_IMAGE:-redis:7}
    command: [redis-server, --save, "", --protected-mode, "no"]
    tmpfs: [/data]
    ports: ["127.0.0.1:${REDIS_PORT:-6389}:6379"]
    healthcheck:
      <<: *health
      test: redis-cli ping | grep PONG

  # docker compose --profile sidecar up -d
  sidecar:
    profiles: [sidecar]
    build:
      context: .
      args: [GO_IMAGE, RUNTIME_IMAGE]
    command: [proxy, "--listen=:11211", --allow-remote, "--metrics=:9151", --allow-remote-metrics]
    environment:
      TWINRING_MASTER: master-1:11211,master-2:11211
      TWINRING_BACKUP: backup-1:11211,backup-2:11211
      TWINRING_REDIS_URL: redis://redis:6379
    ports: ["127.0.0.1:${SIDECAR_PORT:-11241}:11211", "127.0.0.1:${SIDECAR_METRICS_PORT:-9151}:9151"]
    depends_on: [master-1, master-2, backup-1, backup-2, redis]
    stop_grace_period: 20s
