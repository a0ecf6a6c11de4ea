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

      - alert: NumafitNoLeader
        expr: absent(numafit_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No numafit scheduler leads, so its pods stay Pending.

      - alert: NumafitPodsWaitingLong
        expr: max(numafit_oldest_waiting_pod_seconds) > 1500
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A pinned pod has waited {{ $value | humanizeDuration }} for a node.

      - alert: NumafitPodsNotAligned
        expr: max by (result) (numafit_audited_pods{result!="aligned"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Running pods with the finding {{ $labels.result }}: {{ $value }}. kubectl numa check names them."

      - alert: NumafitKubeletNotModelled
        expr: max by (version) (numafit_kubelets{modelled="false"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Nodes with a kubelet of {{ $labels.version }}, whose rules this numafit does not know: {{ $value }}."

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
      # A node's NodeResourceTopology outlives its updater, whose series just end.
      - alert: NumafitUpdaterGone
        expr: |
          sum(max by (data) (numafit_nodes{data=~"exact|unmodelled"})) - count(numafit_updater_build_info) > 0
          or max(absent(numafit_updater_build_info))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The updaters of some nodes, or of all, do not answer.

      # This is for updaters that are meant to run on every node. Otherwise the chart replaces the expression.
      - alert: NumafitNodeWithoutUpdater
        expr: max(numafit_nodes{data="none"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Nodes that have no working updater: {{ $value }}."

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

      - alert: NumafitCapacityCapped
        expr: max by (outcome) (numafit_controller_capacity_waiting_pods{outcome=~"max_.+"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Pods that may get no new node, because the capacity controller has reached {{ $labels.outcome }}: {{ $value }}."

      - alert: NumafitCapacityFailing
        expr: sum(increase(numafit_controller_capacity_failures_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The capacity controller cannot keep its placeholders up to date.
