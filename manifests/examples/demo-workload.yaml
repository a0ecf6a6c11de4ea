# The workload of `make demo`. Each of the demo's nodes has 30 CPUs to give,
# which is enough for five of these pods. Its two zones hold only two each.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: trainer
spec:
  replicas: 18
  selector:
    matchLabels:
      app: trainer
  template:
    metadata:
      labels:
        app: trainer
    spec:
      schedulerName: topo-aware-scheduler
      containers:
        - name: train
          image: registry.k8s.io/pause:3.10
          resources:
            # Whole CPUs, and limits that stand for the requests too: the kubelet pins this container.
            limits:
              cpu: 6
              memory: 8Gi
              example.com/gpu: 1
