# One job for each cluster. The rules and the dashboard take any job whose name starts with "tapedeck".
# Paths are relative to this file.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: tapedeck
    # For a cluster without TLS, leave out scheme and tls_config.
    # The certificate comes from: clusterctl certs client prometheus --role read
    scheme: https
    tls_config:
      ca_file: certs/ca.crt
      cert_file: certs/prometheus.crt
      key_file: certs/prometheus.key
    static_configs:
      - targets: ["10.0.0.1:7101", "10.0.0.2:7101", "10.0.0.3:7101"]
