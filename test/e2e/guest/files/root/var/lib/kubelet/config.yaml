apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
makeIPTablesUtilChains: false
# Under emulation a quota would throttle a container for the emulator's slowness.
cpuCFSQuota: false

# This leaves 6 CPUs in zone 0 and 8 in zone 1.
topologyManagerPolicy: single-numa-node
cpuManagerPolicy: static
reservedSystemCPUs: 0-1
memoryManagerPolicy: Static
kubeReserved: {memory: 200Mi}
evictionHard: {memory.available: 56Mi}
reservedMemory:
  - {numaNode: 0, limits: {memory: 256Mi}}
