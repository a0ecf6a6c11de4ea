# A Burstable pod with a GPU, and the NIC under the same PCIe root.
# The classes are those of `sandbox up --machine hgx --dra-pci`.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: gpu-and-nic
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly: {deviceClassName: gpu.nvidia.com}
        - name: nic
          exactly: {deviceClassName: nic.example.com}
      constraints:
        - matchAttribute: resource.kubernetes.io/pcieRoot
---
apiVersion: v1
kind: Pod
metadata:
  name: two-pairs
spec:
  schedulerName: topo-aware-scheduler
  resourceClaims:
    - {name: first, resourceClaimTemplateName: gpu-and-nic}
    - {name: second, resourceClaimTemplateName: gpu-and-nic}
  containers:
    - name: trainer
      image: registry.k8s.io/pause:3.10
      resources:
        requests: {cpu: "4", memory: 8Gi}
        claims: [{name: first}, {name: second}]
