# numafit as a secondary scheduler. Pods choose it with
# `schedulerName: topo-aware-scheduler`. See docs/configuration.md.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
# About as many unlike pods a second as two cores bind on 5,000 nodes. The stock limit is 50.
clientConnection:
  qps: 200
  burst: 400
leaderElection:
  leaderElect: true
  # Under the default name it would compete with the cluster's own scheduler.
  resourceName: numafit-scheduler
  resourceNamespace: kube-system
profiles:
  - schedulerName: topo-aware-scheduler
    plugins:
      multiPoint:
        enabled:
          # At weight 1 the stock scores, which spread pods by the nodes'
          # totals, would outvote it.
          - name: NodeResourceTopologyMatch
            weight: 10
          # Spreads the pods that are not pinned, as the stock profile does.
          - name: UnpinnedPodSpread
            weight: 2
    pluginConfig:
      - name: NodeResourceTopologyMatch
        args:
          scoringStrategy:
            type: LeastFragmentation
      # The plugin has its own rule for pinned replicas, so the built-in default
      # constraints would only cost CPU. A pod's own constraints still apply.
      - name: PodTopologySpread
        args:
          defaultingType: List
