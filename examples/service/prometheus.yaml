rule_files: [alerts.yaml]
scrape_configs:
  - job_name: windlass
    scheme: https
    # windlass token create prometheus --ttl 365d > /etc/prometheus/windlass-token
    authorization: {credentials_file: /etc/prometheus/windlass-token}
    static_configs:
      # Each controller, not their load balancer.
      - targets: ["windlass-1.example.org:7440", "windlass-2.example.org:7440"]
