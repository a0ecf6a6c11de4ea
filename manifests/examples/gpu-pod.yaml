# A GPU with the CPUs and memory next to it, and a sidecar on the shared CPUs.
apiVersion: v1
kind: Pod
metadata:
  name: gpu
spec:
  schedulerName: topo-aware-scheduler
  initContainers:
    - name: exporter
      image: registry.k8s.io/pause:3.10
      restartPolicy: Always
      resources:
        limits:
          cpu: 100m # a fraction, so it takes no CPU from a zone
          memory: 128Mi
  containers:
    - name: trainer
      image: registry.k8s.io/pause:3.10
      resources:
        limits:
          cpu: 4
          memory: 4Gi
          example.com/gpu: 1 # the sandbox's device; put in yours, such as nvidia.com/gpu
