# A pod for one kind of node: four zones, single-numa-node, whole cores.
# The labels come from numa-rule.yaml.
apiVersion: v1
kind: Pod
metadata:
  name: whole-cores
spec:
  schedulerName: topo-aware-scheduler
  nodeSelector:
    feature.node.kubernetes.io/numa-zones: "4"
    feature.node.kubernetes.io/numa-topology-policy: single-numa-node
    feature.node.kubernetes.io/numa-option.full-pcpus-only: "true"
  containers:
    - name: app
      image: registry.k8s.io/pause:3.10
      resources:
        limits:
          cpu: "4"
          memory: 1Gi
