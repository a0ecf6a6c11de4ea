# A Deployment's pod with a sidecar, with the fields that an API server and a kubelet add.
apiVersion: v1
kind: Pod
metadata:
  namespace: team
  generateName: service-0239ac37f2-
  generation: 1
  resourceVersion: "90499609"
  annotations: {checksum/config: 1ddce5fcb573d4031223cb67f22a156f2afbc9f11ac9dd4a6abc02c2a070a24c, prometheus.io/port: "9090", prometheus.io/scrape: "true"}
  labels: {app.kubernetes.io/instance: on-node-0000, app.kubernetes.io/name: service, app.kubernetes.io/version: 2.14.1, pod-template-hash: 0239ac37f2}
  ownerReferences:
  - {apiVersion: apps/v1, blockOwnerDeletion: true, controller: true, kind: ReplicaSet, name: service-0239ac37f2, uid: 0239ac37-f2ec-98c1-8be8-bb8849bf5c38}
spec:
  containers:
  - &container
    name: app
    image: registry.example.com/team/app:2.14.1
    imagePullPolicy: IfNotPresent
    args: [--config=/etc/app/config.yaml, --log-format=json]
    env:
    - {name: POD_NAME, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.name}}}
    - {name: DATABASE_URL, value: "https://database.team.svc:8443"}
    - {name: CACHE_URL, value: "https://cache.team.svc:8443"}
    - {name: QUEUE_URL, value: "https://queue.team.svc:8443"}
    - {name: TRACING_URL, value: "https://tracing.team.svc:8443"}
    ports: [{containerPort: 8080, name: http, protocol: TCP}]
    livenessProbe: &probe {failureThreshold: 3, httpGet: {path: /healthz, port: http, scheme: HTTP}, periodSeconds: 10, successThreshold: 1, timeoutSeconds: 1}
    readinessProbe: *probe
    resources: &resources {limits: &amounts {cpu: 100m, memory: 128Mi}, requests: *amounts}
    securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}, runAsNonRoot: true}
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
    volumeMounts:
    - &config {mountPath: /etc/app, name: config, readOnly: true}
    - &token {mountPath: /var/run/secrets/kubernetes.io/serviceaccount, name: kube-api-access-c729b, readOnly: true}
  initContainers:
  - {<<: *container, name: proxy, restartPolicy: Always}
  dnsPolicy: ClusterFirst
  enableServiceLinks: true
  nodeSelector: {kubernetes.io/os: linux}
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  restartPolicy: Always
  schedulerName: topo-aware-scheduler
  securityContext: {}
  serviceAccount: service
  serviceAccountName: service
  terminationGracePeriodSeconds: 30
  tolerations:
  - {effect: NoExecute, key: node.kubernetes.io/not-ready, operator: Exists, tolerationSeconds: 300}
  - {effect: NoExecute, key: node.kubernetes.io/unreachable, operator: Exists, tolerationSeconds: 300}
  volumes:
  - {name: config, configMap: {defaultMode: 420, name: service}}
  - name: kube-api-access-c729b
    projected:
      defaultMode: 420
      sources:
      - serviceAccountToken: {expirationSeconds: 3600, path: token}
      - configMap: {items: [{key: ca.crt, path: ca.crt}], name: kube-root-ca.crt}
      - downwardAPI: {items: [{fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}, path: namespace}]}
status:
  phase: Running
  observedGeneration: 1
  startTime: &started "2026-03-01T12:00:00Z"
  hostIP: 10.0.19.248
  hostIPs: [{ip: 10.0.19.248}]
  podIP: 10.83.132.11
  podIPs: [{ip: 10.83.132.11}]
  conditions:
  - &condition {lastTransitionTime: *started, observedGeneration: 1, status: "True", type: PodReadyToStartContainers}
  - {<<: *condition, type: Initialized}
  - {<<: *condition, type: Ready}
  - {<<: *condition, type: ContainersReady}
  - {<<: *condition, type: PodScheduled}
  containerStatuses:
  - &status
    name: app
    containerID: containerd://449fc82b30840134d523c2486d8f6e12cc252a2529abe7f5e7b869cbe840e3c9
    image: registry.example.com/team/app:2.14.1
    imageID: registry.example.com/team/app@sha256:2fcb60be8db40edf65785932745f1d0d28c7fe2f5b53378526bc9cc304cad17b
    ready: true
    started: true
    state: {running: {startedAt: *started}}
    allocatedResources: *amounts
    resources: *resources
    user: {linux: {gid: 1000, supplementalGroups: [1000], uid: 1000}}
    volumeMounts: [{<<: *config, recursiveReadOnly: Disabled}, {<<: *token, recursiveReadOnly: Disabled}]
  initContainerStatuses:
  - {<<: *status, name: proxy}
