# Both services, with Prometheus and Grafana. Every port is published on loopback alone.
name: lockstep

x-locked: &locked
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

services:
  grammar:
    <<: *locked
    build: {context: ../.., dockerfile: deploy/Dockerfile, target: grammar}
    command: [--metrics, "0.0.0.0:9102"]
    stop_grace_period: 40s

  compute:
    <<: *locked
    build: {context: ../.., dockerfile: deploy/Dockerfile, target: compute}
    entrypoint: [lockstep-compute]
    command: [--grammar-service, "dns:///grammar:50052", --metrics, "0.0.0.0:9101"]
    environment:
      LOCKSTEP_MODEL: ${LOCKSTEP_MODEL:-HuggingFaceTB/SmolLM2-360M-Instruct}
      HF_TOKEN: ${HF_TOKEN:-}
      # Inside the container it listens on every address, so this turns the check of Host on.
      LOCKSTEP_ALLOW_HOST: ${LOCKSTEP_ALLOW_HOST:-compute}
      LOCKSTEP_ALLOW_ORIGIN: ${LOCKSTEP_ALLOW_ORIGIN:-}
    ports: ["127.0.0.1:50051:50051", "127.0.0.1:8000:8000"]
    volumes: ["models:/cache"]
    depends_on: [grammar]
    stop_grace_period: 40s

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../helm/lockstep/files/alerts.yaml:/etc/prometheus/alerts.yaml:ro

  grafana:
    image: grafana/grafana:12.1.1
    restart: unless-stopped
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/lockstep/dashboards/serving.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana-datasource.yaml:/etc/grafana/provisioning/datasources/lockstep.yaml:ro
      - ./grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/lockstep.yaml:ro
      - ../helm/lockstep/files/dashboards:/etc/lockstep/dashboards:ro

volumes:
  models:
