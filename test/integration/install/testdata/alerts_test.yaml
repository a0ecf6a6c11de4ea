# For "promtool test rules". Each alert has a case that fires and one that nearly does.
rule_files:
  - ../../../../manifests/chart/monitoring/alerts.yaml

tests:
  - name: the scheduler is down only once every replica is
    interval: 1m
    input_series:
      - {series: 'numafit_build_info{instance="a"}', values: 1x5 stale}
      - {series: 'numafit_build_info{instance="b"}', values: 1x20 stale}
    alert_rule_test:
      - {eval_time: 20m, alertname: NumafitSchedulerDown}
      - eval_time: 27m
        alertname: NumafitSchedulerDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No numafit scheduler answers, so its pods stay Pending."}

  - name: a change of leader raises no alert, and standbys alone or no series at all do
    interval: 1m
    input_series:
      - {series: 'numafit_leader{instance="a"}', values: 1x5 stale}
      - {series: 'numafit_leader{instance="b"}', values: 0x7 1x6 0x14 stale}
    alert_rule_test:
      - {eval_time: 12m, alertname: NumafitNoLeader}
      - eval_time: 22m
        alertname: NumafitNoLeader
        exp_alerts: &no-leader
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No numafit scheduler leads, so its pods stay Pending."}
      - {eval_time: 45m, alertname: NumafitNoLeader, exp_alerts: *no-leader}

  - name: a wait of 20 minutes is tolerated, and one of over 30 is not
    interval: 1m
    input_series:
      - {series: numafit_oldest_waiting_pod_seconds, values: 0+60x20 0+60x40}
    alert_rule_test:
      - {eval_time: 20m, alertname: NumafitPodsWaitingLong}
      - eval_time: 53m
        alertname: NumafitPodsWaitingLong
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "A pinned pod has waited 32m 0s for a node."}

  - name: pods that stay split are reported, and aligned ones are not
    interval: 1m
    input_series:
      - {series: 'numafit_audited_pods{result="aligned"}', values: 40x20}
      - {series: 'numafit_audited_pods{result="split"}', values: 2x20}
      - {series: 'numafit_audited_pods{result="not_pinned"}', values: 1x5 0x14}
    alert_rule_test:
      - {eval_time: 14m, alertname: NumafitPodsNotAligned}
      - eval_time: 16m
        alertname: NumafitPodsNotAligned
        exp_alerts:
          - exp_labels: {severity: warning, result: split}
            exp_annotations: {summary: "Running pods with the finding split: 2. kubectl numa check names them."}

  - name: only the kubelet version that is not modelled is named
    interval: 1m
    input_series:
      - {series: 'numafit_kubelets{version="1.37",modelled="true"}', values: 9x20}
      - {series: 'numafit_kubelets{version="1.39",modelled="false"}', values: 2x20}
    alert_rule_test:
      - {eval_time: 14m, alertname: NumafitKubeletNotModelled}
      - eval_time: 16m
        alertname: NumafitKubeletNotModelled
        exp_alerts:
          - exp_labels: {severity: warning, version: "1.39"}
            exp_annotations: {summary: "Nodes with a kubelet of 1.39, whose rules this numafit does not know: 2."}

  - name: an updater that goes with its node is not missed, and one that goes alone is, and so is the last
    interval: 1m
    input_series:
      - {series: 'numafit_nodes{instance="a",data="exact"}', values: 3x5 2x60}
      - {series: 'numafit_nodes{instance="b",data="exact"}', values: 3x5 2x60}
      - {series: 'numafit_nodes{instance="a",data="counts"}', values: 4x65}
      - {series: 'numafit_updater_build_info{node="deleted"}', values: 1x3 stale}
      - {series: 'numafit_updater_build_info{node="first"}', values: 1x24 stale}
      - {series: 'numafit_updater_build_info{node="last"}', values: 1x49 stale}
    alert_rule_test:
      - {eval_time: 24m, alertname: NumafitUpdaterGone}
      - eval_time: 42m
        alertname: NumafitUpdaterGone
        exp_alerts: &gone
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The updaters of some nodes, or of all, do not answer."}
      - {eval_time: 55m, alertname: NumafitUpdaterGone, exp_alerts: *gone}

  - name: with no series at all the updaters are gone too
    alert_rule_test:
      - {eval_time: 16m, alertname: NumafitUpdaterGone, exp_alerts: *gone}

  - name: a new node gets time for its updater to start
    interval: 1m
    input_series:
      - {series: 'numafit_nodes{data="none"}', values: 1x9 0x9 2x20}
    alert_rule_test:
      - {eval_time: 16m, alertname: NumafitNodeWithoutUpdater}
      - eval_time: 36m
        alertname: NumafitNodeWithoutUpdater
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Nodes that have no working updater: 2."}

  - name: one rejection that both replicas saw raises one alert, for a while
    interval: 1m
    input_series:
      - {series: 'numafit_kubelet_rejections_total{instance="a",reason="TopologyAffinityError"}', values: 0x9 1x30}
      - {series: 'numafit_kubelet_rejections_total{instance="b",reason="TopologyAffinityError"}', values: 0x9 1x30}
      - {series: 'numafit_kubelet_rejections_total{instance="a",reason="SMTAlignmentError"}', values: 0x40}
    alert_rule_test:
      - {eval_time: 9m, alertname: NumafitKubeletRejectedPod}
      - eval_time: 11m
        alertname: NumafitKubeletRejectedPod
        exp_alerts:
          - exp_labels: {severity: warning, reason: TopologyAffinityError}
            exp_annotations: {summary: "A kubelet rejected one of numafit's pods with TopologyAffinityError."}
      - {eval_time: 30m, alertname: NumafitKubeletRejectedPod}

  - name: a busy cluster is never quite settled, and a stuck node falls behind
    interval: 1m
    input_series:
      - {series: numafit_oldest_unsettled_seconds, values: 2x19 0+60x20}
    alert_rule_test:
      - {eval_time: 25m, alertname: NumafitNodeUnsettled}
      - eval_time: 32m
        alertname: NumafitNodeUnsettled
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "A node's NodeResourceTopology is 12m 0s behind its pods."}

  - name: invalid data raises an alert, and counts or no data do not
    interval: 1m
    input_series:
      - {series: 'numafit_nodes{instance="a",data="invalid"}', values: 2x20}
      - {series: 'numafit_nodes{instance="b",data="invalid"}', values: 2x20}
      - {series: 'numafit_nodes{instance="a",data="unmodelled"}', values: 0x20}
      - {series: 'numafit_nodes{instance="a",data="counts"}', values: 9x20}
      - {series: 'numafit_nodes{instance="a",data="none"}', values: 3x20}
    alert_rule_test:
      - {eval_time: 14m, alertname: NumafitTopologyUnusable}
      - eval_time: 16m
        alertname: NumafitTopologyUnusable
        exp_alerts:
          - exp_labels: {severity: warning, data: invalid}
            exp_annotations: {summary: "Nodes with invalid topology data, which may refuse pods that fit: 2."}

  - name: one wrong prediction in a hundred is tolerated, and one in five is not
    interval: 1m
    input_series:
      - {series: 'numafit_predictions_total{result="match"}', values: 0+100x59 6000+100x60}
      - {series: 'numafit_predictions_total{result="mismatch"}', values: 0+1x59 60+25x60}
    alert_rule_test:
      - {eval_time: 59m, alertname: NumafitPredictionsWrong}
      - eval_time: 100m
        alertname: NumafitPredictionsWrong
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "More than 5% of pods do not land where numafit predicted."}

  - name: a single wrong prediction in a quiet cluster is tolerated
    interval: 1m
    input_series:
      - {series: 'numafit_predictions_total{result="match"}', values: 0x60}
      - {series: 'numafit_predictions_total{result="mismatch"}', values: 0x9 1x50}
    alert_rule_test:
      - {eval_time: 40m, alertname: NumafitPredictionsWrong}

  - name: an updater that keeps failing raises alerts, and a kubelet restart does not
    interval: 1m
    input_series:
      - {series: 'numafit_updater_errors_total{node="broken",source="podresources"}', values: 0+2x30}
      - {series: 'numafit_updater_last_good_scan_timestamp_seconds{node="broken"}', values: 60x30}
      - {series: 'numafit_updater_errors_total{node="restarted",source="podresources"}', values: 0x15 6x14}
      - {series: 'numafit_updater_last_good_scan_timestamp_seconds{node="restarted"}', values: 0+60x30}
    alert_rule_test:
      - eval_time: 18m
        alertname: NumafitUpdaterFailing
        exp_alerts:
          - exp_labels: {severity: warning, node: broken, source: podresources}
            exp_annotations: {summary: "The updater on broken keeps failing at podresources."}
      - eval_time: 18m
        alertname: NumafitUpdaterStale
        exp_alerts:
          - exp_labels: {severity: warning, node: broken}
            exp_annotations: {summary: "The updater on broken completes no scans."}

  - name: a failure of any one controller raises the alert
    interval: 1m
    input_series:
      - {series: numafit_controller_node_update_failures_total, values: 4x20}
      - {series: numafit_controller_node_feature_group_update_failures_total, values: 0x20}
      - {series: numafit_controller_gc_failures_total, values: 0x9 1x10}
    alert_rule_test:
      - {eval_time: 9m, alertname: NumafitControllerFailing}
      - eval_time: 11m
        alertname: NumafitControllerFailing
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The controller has retried a write 15 times without success."}

  - name: a cap raises the alert once it lasts, and pods that are helped do not
    interval: 1m
    input_series:
      - {series: 'numafit_controller_capacity_waiting_pods{outcome="helped"}', values: 6x20}
      - {series: 'numafit_controller_capacity_waiting_pods{outcome="max_placeholders"}', values: 0 9 9 0x17}
      - {series: 'numafit_controller_capacity_waiting_pods{outcome="max_rounds", instance="leader"}', values: 0x9 2x10}
      - {series: 'numafit_controller_capacity_waiting_pods{outcome="max_rounds", instance="standby"}', values: 0x20}
    alert_rule_test:
      - {eval_time: 2m, alertname: NumafitCapacityCapped}
      - {eval_time: 14m, alertname: NumafitCapacityCapped}
      - eval_time: 16m
        alertname: NumafitCapacityCapped
        exp_alerts:
          - exp_labels: {severity: warning, outcome: max_rounds}
            exp_annotations: {summary: "Pods that may get no new node, because the capacity controller has reached max_rounds: 2."}

  - name: placeholders that keep failing raise the alert, and one failure does not
    interval: 1m
    input_series:
      - {series: numafit_controller_capacity_failures_total, values: 0 1x19 1+2x20}
    alert_rule_test:
      - {eval_time: 12m, alertname: NumafitCapacityFailing}
      - eval_time: 35m
        alertname: NumafitCapacityFailing
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The capacity controller cannot keep its placeholders up to date."}
