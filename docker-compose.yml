# The secrets have no defaults. See docs/operating.md for how to put them in .env.
name: editrules

x-editrules: &editrules
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes: ["data:/var/lib/editrules"]
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_healthy}

x-settings: &settings
  EDITRULES_DATABASE_URL: postgresql://editrules:${POSTGRES_PASSWORD:?set it in .env}@postgres:5432/editrules
  EDITRULES_BROKER_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0
  # Optional, from .env or the shell. An empty value selects the default.
  EDITRULES_LOG_LEVEL: ${EDITRULES_LOG_LEVEL:-}
  EDITRULES_S3_BUCKET: ${EDITRULES_S3_BUCKET:-}
  EDITRULES_S3_ENDPOINT: ${EDITRULES_S3_ENDPOINT:-}
  EDITRULES_S3_REGION: ${EDITRULES_S3_REGION:-}
  EDITRULES_S3_ACCESS_KEY: ${EDITRULES_S3_ACCESS_KEY:-}
  EDITRULES_S3_SECRET_KEY: ${EDITRULES_S3_SECRET_KEY:-}
  EDITRULES_S3_PROXY_URL: ${EDITRULES_S3_PROXY_URL:-}
  EDITRULES_LEASE_SECONDS: ${EDITRULES_LEASE_SECONDS:-}
  EDITRULES_MAX_ATTEMPTS: ${EDITRULES_MAX_ATTEMPTS:-}
  EDITRULES_JOB_SECONDS: ${EDITRULES_JOB_SECONDS:-}
  EDITRULES_JOB_MEMORY: ${EDITRULES_JOB_MEMORY:-}
  EDITRULES_SPLIT_FROM: ${EDITRULES_SPLIT_FROM:-}
  EDITRULES_CHECK_SECONDS: ${EDITRULES_CHECK_SECONDS:-}
  EDITRULES_RETENTION_DAYS: ${EDITRULES_RETENTION_DAYS:-}
  EDITRULES_MAX_UPLOAD: ${EDITRULES_MAX_UPLOAD:-}
  EDITRULES_MAX_JSON: ${EDITRULES_MAX_JSON:-}
  EDITRULES_READS_PER_MINUTE: ${EDITRULES_READS_PER_MINUTE:-}
  EDITRULES_WRITES_PER_MINUTE: ${EDITRULES_WRITES_PER_MINUTE:-}

services:
  api:
    <<: *editrules
    command: [editrules, serve, --host, 0.0.0.0, --port, "8000"]
    environment:
      <<: *settings
      EDITRULES_API_KEY: ${EDITRULES_API_KEY:?set it in .env}
    ports: ["127.0.0.1:8000:8000"]
    networks: [inside, outside]
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:8000/readyz', trust_env=False).raise_for_status()"]
      interval: 15s
      start_period: 30s

  worker:
    <<: *editrules
    command: [editrules, worker]
    environment: *settings
    deploy: {replicas: 2}
    # Workers have a route out only if an S3 endpoint is set, which selects the network storage-external.
    networks: [inside, "storage${EDITRULES_S3_ENDPOINT:+-external}"]
    healthcheck:
      test: [CMD, editrules, worker, --check]
      interval: 60s
      start_period: 30s

  redis:
    image: redis:7-alpine
    # Messages only wake workers, so nothing needs saving.
    command: [redis-server, --port, "6379", --save, "", --requirepass, "${REDIS_PASSWORD:?set it in .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    restart: unless-stopped
    networks: [inside]
    healthcheck:
      test: [CMD-SHELL, redis-cli -p 6379 ping | grep -q PONG]
      interval: 5s

  postgres:
    image: postgres:15-bookworm
    environment:
      POSTGRES_USER: editrules
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    restart: unless-stopped
    volumes: ["database:/var/lib/postgresql/data"]
    networks: [inside]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -p, "5432", -U, editrules]
      interval: 5s

networks:
  inside: {internal: true}
  outside: {}
  storage: {internal: true}
  storage-external: {}

volumes:
  data: {}
  database: {}
