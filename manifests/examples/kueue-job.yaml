# Four workers that Kueue admits together, and numafit places.
apiVersion: batch/v1
kind: Job
metadata:
  name: queued-training
  labels:
    kueue.x-k8s.io/queue-name: training # a LocalQueue in the Job's namespace
spec:
  suspend: true # until Kueue admits the Job
  completionMode: Indexed
  completions: 4
  parallelism: 4
  template:
    spec:
      schedulerName: topo-aware-scheduler
      restartPolicy: Never
      containers:
        - name: worker
          image: registry.k8s.io/pause:3.10
          resources:
            limits: {cpu: 4, memory: 1Gi}
