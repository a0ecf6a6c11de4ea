# Prometheus alert rules for numafit. docs/troubleshooting.md says what to do about each.
# Every scheduler replica follows the whole cluster, so its gauges are combined with max.
groups:
  - name: numafit-scheduler
    rules:
      - alert: NumafitSchedulerDown
        expr: absent(numafit_build_info)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No numafit scheduler answers, so its pods stay Pending.

      - alert: NumafitKubeletRejectedPod
        expr: max by (reason) (increase(numafit_kubelet_rejections_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A kubelet rejected one of numafit's pods with {{ $labels.reason }}.

      - alert: NumafitNodeUnsettled
        expr: max(numafit_oldest_unsettled_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A node's NodeResourceTopology is {{ $value | humanizeDuration }} behind its pods.

      - alert: NumafitTopologyUnusable
        expr: max by (data) (numafit_nodes{data=~"invalid|unmodelled"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Nodes with {{ $labels.data }} topology data, which may refuse pods that fit: {{ $value }}."

      - alert: NumafitPredictionsWrong
        expr: |
          sum(increase(numafit_predictions_total{result="mismatch"}[1h])) >= 3
          and
          sum(increase(numafit_predictions_total{result="mismatch"}[1h])) / sum(increase(numafit_predictions_total[1h])) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: More than 5% of pods do not land where numafit predicted.

  - name: numafit-updater
    rules:
      - alert: NumafitUpdaterFailing
        expr: increase(numafit_updater_errors_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The updater on {{ or $labels.node $labels.instance }} keeps failing at {{ $labels.source }}.

      # With default flags an updater scans every minute, even if nothing happens.
      - alert: NumafitUpdaterStale
        expr: time() - numafit_updater_last_good_scan_timestamp_seconds > 300
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The updater on {{ or $labels.node $labels.instance }} completes no scans.

  - name: numafit-controller
    rules:
      - alert: NumafitControllerFailing
        expr: |
          increase(numafit_controller_node_update_failures_total[15m]) > 0
          or increase(numafit_controller_node_feature_group_update_failures_total[15m]) > 0
          or increase(numafit_controller_gc_failures_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The controller has retried a write 15 times without success.
