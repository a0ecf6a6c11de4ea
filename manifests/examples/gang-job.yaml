# Four workers that start together or not at all. Needs an API server that serves PodGroups.
apiVersion: scheduling.k8s.io/v1beta1
kind: PodGroup
metadata:
  name: training
spec:
  schedulingPolicy:
    gang:
      minCount: 4 # the Job's parallelism
---
apiVersion: batch/v1
kind: Job
metadata:
  name: training
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  template:
    spec:
      schedulerName: topo-aware-scheduler
      schedulingGroup:
        podGroupName: training
      restartPolicy: Never
      containers:
        - name: worker
          image: registry.k8s.io/pause:3.10
          resources:
            limits: {cpu: 4, memory: 1Gi}
