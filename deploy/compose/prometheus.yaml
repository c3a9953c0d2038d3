global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: lockstep-compute
    static_configs:
      - targets: ["compute:9101"]
  - job_name: lockstep-grammar
    static_configs:
      - targets: ["grammar:9102"]
