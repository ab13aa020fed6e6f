# prometheus --config.file=dashboards/prometheus.yml --web.listen-address=127.0.0.1:9090
scrape_configs:
  - job_name: rpdask
    scrape_interval: 2s
    metrics_path: /metrics
    static_configs:
      # The scheduler's dashboard address.
      - targets: ["127.0.0.1:8787"]
