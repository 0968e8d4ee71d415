# Scrapes one `belay serve` on this machine. docs/telemetry.md has the steps.
global:
  scrape_interval: 15s

scrape_configs:
  - job_name: belay
    authorization:
      # The file that `serve.metrics_token` names in the wrap file, or a copy. A relative path starts at this folder.
      credentials_file: metrics.token
    static_configs:
      - targets: ["127.0.0.1:8930"]
