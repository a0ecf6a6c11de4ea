# Format 1 as it was first released. Every later release must read this file
# the same way, so never edit it: add another file for a new format.
apiVersion: topology.node.k8s.io/v1alpha2
kind: NodeResourceTopology
metadata:
  name: worker
topologyPolicies: [RestrictedPodLevel]
attributes:
- {name: topologyManagerPolicy, value: restricted}
- {name: topologyManagerScope, value: pod}
- {name: nodeTopologyPodsFingerprint, value: pfp0v0010123456789abcdef}
- {name: numafit.io/format, value: "1"}
- {name: numafit.io/cpu-manager-policy, value: static}
- {name: numafit.io/cpu-manager-options, value: full-pcpus-only=true strict-cpu-reservation=true}
- {name: numafit.io/memory-manager-policy, value: Static}
- {name: numafit.io/topology-manager-options, value: prefer-closest-numa-nodes=true}
- {name: numafit.io/feature-gates, value: PodLevelResources=true}
- name: numafit.io/devices
  value: |-
    resource=example.com/gpu zones=0 capacity=2 healthy=2 free=1
    resource=example.com/gpu zones=8 capacity=2 healthy=1 free=1
    resource=example.com/nic capacity=4 healthy=4 free=3
    resource=example.com/nic zones=0,8 capacity=2 healthy=2 free=1
- name: numafit.io/pods
  value: |-
    0b1c static cpus=1,9 example.com/nic@=1
    5d6e
    a7f8 cpus=2,4,10,12 hugepages-2Mi@0,8=512Mi memory@0,8=9Gi example.com/gpu@0=1 example.com/nic@0,8=1 temporary memory@0,8=1000
zones:
- name: node-0
  type: Node
  costs: [{name: node-0, value: 10}, {name: node-8, value: 21}]
  attributes:
  - name: numafit.io/cpus
    value: |-
      socket=0 cache=0 threads=0-1/8-9
      socket=0 cache=1 threads=2-3/10-11
  - {name: numafit.io/reserved-cpus, value: "0,8"}
  - {name: numafit.io/free-cpus, value: "3,11"}
  - {name: numafit.io/memory-group, value: "zones=0,8 assignments=3"}
  resources:
  - {name: cpu, capacity: "8", allocatable: "6", available: "2"}
  - {name: hugepages-2Mi, capacity: "1073741824", allocatable: "1073741824", available: "536870912"}
  - {name: memory, capacity: "10737418240", allocatable: "8589934592", available: "0"}
  - {name: example.com/gpu, capacity: "2", allocatable: "2", available: "1"}
  - {name: example.com/nic, capacity: "2", allocatable: "2", available: "1"}
- name: node-8
  type: Node
  costs: [{name: node-0, value: 21}, {name: node-8, value: 10}]
  attributes:
  - name: numafit.io/cpus
    value: |-
      socket=1 cache=2 threads=4-5/12-13
      socket=1 cache=3 threads=6-7/14-15
  - {name: numafit.io/free-cpus, value: "5-7,13-15"}
  - {name: numafit.io/memory-group, value: "zones=0,8 assignments=3"}
  resources:
  - {name: cpu, capacity: "8", allocatable: "8", available: "6"}
  - {name: hugepages-2Mi, capacity: "1073741824", allocatable: "1073741824", available: "1073741824"}
  - {name: memory, capacity: "9663676416", allocatable: "8589934592", available: "7516191768"}
  - {name: example.com/gpu, capacity: "2", allocatable: "1", available: "1"}
  - {name: example.com/nic, capacity: "2", allocatable: "2", available: "1"}
