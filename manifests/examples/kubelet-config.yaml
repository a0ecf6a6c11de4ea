# The kubelet settings that keep each pinned pod inside one NUMA zone. Merge
# them into your nodes' config; docs/install.md says how to change a live node.
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration

topologyManagerPolicy: single-numa-node
# "container" aligns each container by itself, and so fits more pods.
topologyManagerScope: pod

cpuManagerPolicy: static
# The static policy needs some CPUs for the system. "lscpu -e" shows which
# numbers share a core and a zone on your machine.
reservedSystemCPUs: "0,1"

memoryManagerPolicy: Static
systemReserved:
  memory: 924Mi
evictionHard:
  memory.available: 100Mi
# Without this, the line above would switch off the other eviction thresholds.
mergeDefaultEvictionSettings: true
# Must add up to systemReserved + kubeReserved + evictionHard, or the kubelet does not start.
reservedMemory:
  - numaNode: 0
    limits:
      memory: 1Gi
