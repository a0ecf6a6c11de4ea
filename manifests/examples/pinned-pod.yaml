# Four CPUs and 1 GiB of its own, from one NUMA zone under single-numa-node.
# The kubelet pins a pod only if every container has limits equal to its
# requests, and pins CPUs only for a container that asks for whole ones.
apiVersion: v1
kind: Pod
metadata:
  name: pinned
spec:
  schedulerName: topo-aware-scheduler
  containers:
    - name: app
      image: registry.k8s.io/pause:3.10
      resources:
        limits: # the requests default to the limits
          cpu: 4
          memory: 1Gi
