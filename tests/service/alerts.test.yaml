rule_files: [../../examples/service/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="windlass"}', values: 0x80}
      - {series: 'windlass_cluster_seen_timestamp_seconds{cluster="a"}', values: 60x80}
      - {series: 'windlass_cluster_phase{cluster="a", phase="degraded"}', values: 1x80}
      - {series: 'windlass_node_api_ready{cluster="b", node="n"}', values: 0x80}
      - {series: 'windlass_node_reachable{cluster="a", node="n"}', values: 0x80}
      - {series: 'windlass_node_renewal_overdue{cluster="a", node="n"}', values: 1x80}
      - {series: 'windlass_node_snapshot_failing{cluster="a", node="n"}', values: 1x80}
      - {series: 'windlass_operations_total{kind="apply", state="failed"}', values: 0x65 1x15}
      # In order:
      - {series: 'windlass_cluster_seen_timestamp_seconds{cluster="c"}', values: 0+60x80}
      - {series: 'windlass_cluster_phase{cluster="c", phase="degraded"}', values: 0x80}
      - {series: 'windlass_node_api_ready{cluster="c", node="m"}', values: 0x80}
      - {series: 'windlass_node_api_ready{cluster="c", node="n"}', values: 1x80}
      - {series: 'windlass_node_reachable{cluster="c", node="n"}', values: 1x80}
    alert_rule_test:
      - alertname: WindlassControllerDown
        eval_time: 70m
        exp_alerts: [{exp_labels: {job: windlass, severity: warning}}]
      - alertname: WindlassClusterNotSeen
        eval_time: 70m
        exp_alerts: [{exp_labels: {cluster: a, severity: warning}}]
      - alertname: WindlassClusterDegraded
        eval_time: 70m
        exp_alerts: [{exp_labels: {cluster: a, severity: warning}, exp_annotations: {summary: "Run `windlass doctor a`."}}]
      - alertname: WindlassNoApiServer
        eval_time: 70m
        exp_alerts: [{exp_labels: {cluster: a, severity: critical}}, {exp_labels: {cluster: b, severity: critical}}]
      - alertname: WindlassNodeUnreachable
        eval_time: 70m
        exp_alerts: [{exp_labels: {cluster: a, node: n, severity: warning}}]
      - alertname: WindlassCertificateNotRenewed
        eval_time: 70m
        exp_alerts: [{exp_labels: {cluster: a, node: n, severity: critical}}]
      - alertname: WindlassSnapshotsFail
        eval_time: 70m
        exp_alerts: [{exp_labels: {cluster: a, node: n, severity: warning}}]
      - alertname: WindlassOperationFailed
        eval_time: 70m
        exp_alerts: [{exp_labels: {kind: apply, severity: info}}]
