# Prometheus rules. Those on `windlass_node_*` work with the controller's metrics or with the agents' own.
groups:
  - name: windlass
    rules:
      - alert: WindlassControllerDown
        expr: up{job="windlass"} == 0
        for: 5m
        labels: {severity: warning}
      - alert: WindlassClusterNotSeen
        expr: time() - max by (cluster) (windlass_cluster_seen_timestamp_seconds) > 600
        for: 5m
        labels: {severity: warning}
      - alert: WindlassClusterDegraded
        expr: min by (cluster) (windlass_cluster_phase{phase="degraded"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Run `windlass doctor {{ $labels.cluster }}`."}
      - alert: WindlassNoApiServer
        # A control plane that does not answer has no windlass_node_api_ready.
        expr: >-
          max by (cluster) (windlass_node_api_ready) == 0 or
          (max by (cluster) (windlass_cluster_phase{phase="degraded"}) == 1 unless on (cluster) windlass_node_api_ready)
        for: 5m
        labels: {severity: critical}
      - alert: WindlassNodeUnreachable
        expr: max by (cluster, node) (windlass_node_reachable) == 0
        for: 15m
        labels: {severity: warning}
      - alert: WindlassCertificateNotRenewed
        expr: max by (cluster, node) (windlass_node_renewal_overdue) == 1
        for: 15m
        labels: {severity: critical}
      - alert: WindlassSnapshotsFail
        expr: max by (cluster, node) (windlass_node_snapshot_failing) == 1
        for: 1h
        labels: {severity: warning}
      - alert: WindlassOperationFailed
        expr: sum by (kind) (increase(windlass_operations_total{state=~"failed|interrupted"}[15m])) > 0
        labels: {severity: info}
