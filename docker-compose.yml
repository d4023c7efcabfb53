# See docs/deploying.md. The three secrets are required; two go into URLs, so use letters and digits.
x-thalweg: &thalweg
  build: .
  restart: unless-stopped
  stop_grace_period: 20s
  environment: &environment
    THALWEG_DATABASE_URL: postgresql://thalweg:${POSTGRES_PASSWORD:?set it to a long secret}@postgres:5432/thalweg
    THALWEG_BROKER_URL: redis://:${REDIS_PASSWORD:?set it to a long secret}@redis:6379/0
    THALWEG_STORAGE_URL: /data/blobs
    THALWEG_HOME: /home/thalweg/.thalweg
  volumes:
    - blobs:/data/blobs

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: thalweg
      POSTGRES_DB: thalweg
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to a long secret}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --port, "5432"]
      interval: 3s
      retries: 20

  # Holds nothing that matters, so it saves nothing.
  redis:
    image: redis:7
    restart: unless-stopped
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?set it to a long secret}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it to a long secret}
    healthcheck:
      test: [CMD, redis-cli, -e, -p, "6379", ping]
      interval: 3s
      retries: 20

  # Applies the migrations as it starts; the workers wait for it.
  api:
    <<: *thalweg
    command: [serve, --host, 0.0.0.0, --port, "8750", --workers, "0"]
    environment:
      <<: *environment
      THALWEG_TOKEN: ${THALWEG_TOKEN:?set it to a long secret}
    ports:
      - "8750:8750"
    depends_on:
      postgres: {condition: service_healthy}
      redis: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8750/readyz')"]
      interval: 5s
      start_period: 30s

  worker:
    <<: *thalweg
    command: [worker]
    scale: 2
    depends_on:
      api: {condition: service_healthy}
    healthcheck:
      test: [CMD-SHELL, "find /home/thalweg/.thalweg/worker.alive -mmin -1 | grep -q ."]
      interval: 10s
      start_period: 120s

volumes:
  database:
  blobs:
