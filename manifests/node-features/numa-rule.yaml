# Labels each node with the NUMA facts that `nrt-updater -publish-features`
# publishes. It runs under numafit's controller or under nfd-master.
apiVersion: nfd.k8s-sigs.io/v1alpha1
kind: NodeFeatureRule
metadata:
  name: numafit-topology
spec:
  rules:
    - name: NUMA layout and kubelet policies
      matchFeatures:
        - feature: numafit.topology
          matchExpressions:
            zones: {op: Exists}
      labels:
        feature.node.kubernetes.io/numa-zones: "@numafit.topology.zones"
        feature.node.kubernetes.io/numa-cpu-zones: "@numafit.topology.cpu_zones"
        feature.node.kubernetes.io/numa-cpus-per-zone: "@numafit.topology.cpus_per_zone"
        feature.node.kubernetes.io/numa-smt: "@numafit.topology.smt"
        feature.node.kubernetes.io/numa-topology-policy: "@numafit.topology.topology_policy"
        feature.node.kubernetes.io/numa-topology-scope: "@numafit.topology.topology_scope"
        feature.node.kubernetes.io/numa-cpu-policy: "@numafit.topology.cpu_policy"
        feature.node.kubernetes.io/numa-memory-policy: "@numafit.topology.memory_policy"

    # One label for each CPU manager or topology manager option that is set,
    # such as feature.node.kubernetes.io/numa-option.full-pcpus-only=true.
    - name: kubelet policy options
      matchFeatures:
        - feature: numafit.topology
          matchName: {op: InRegexp, value: ['^option\.']}
      labelsTemplate: |
        {{ range .numafit.topology }}
        feature.node.kubernetes.io/numa-{{ .Name }}={{ .Value }}
        {{ end }}
