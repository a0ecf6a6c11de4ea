{{- with .Values.controller }}
{{- if .enabled }}
{{- $gc := has "gc" .controllers }}
{{- $features := has "features" .controllers }}
{{- $groups := has "groups" .controllers }}
{{- /* With features or groups it takes nfd-master's lease, so that the two never work at once. */}}
{{- $lease := "numafit-controller" }}
{{- if or $features $groups }}
{{- $lease = "nfd-master.nfd.kubernetes.io" }}
{{- else if .instance }}
{{- $lease = printf "%s.%s" .instance $lease }}
{{- end }}
{{- $config := .config | default dict | toYaml }}
{{- $c := dict "root" $ "name" "controller" "scheme" "http" "port" .port "file" "controller.yaml" "podAnnotations" (dict "numafit.io/config" $config) -}}
{{ include "numafit.accountAndService" $c }}
---
apiVersion: apps/v1
kind: Deployment
{{ include "numafit.metadata" $c }}
spec:
  replicas: {{ .replicas }}
  {{- with .updateStrategy }}
  strategy: {{ toJson . }}
  {{- end }}
  {{- include "numafit.pod" $c | nindent 2 }}
          command: [controller]
          args:
            - -config=/etc/numafit/{{ $c.file }}
            - -port={{ .port }}
            - -controllers={{ join "," .controllers }}
            - -enable-leader-election
            {{- with .instance }}
            - -instance={{ . }}
            {{- end }}
            {{- if or (has "capacity" .controllers) (has "hold" .controllers) }}
            {{- $profiles := list }}
            {{- range ($.Values.scheduler.config).profiles | default (list (dict "schedulerName" $.Values.scheduler.name)) }}
            {{- $profiles = append $profiles (.schedulerName | default "default-scheduler") }}
            {{- end }}
            - {{ printf "-capacity-scheduler-names=%s" (join "," $profiles) | toJson }}
            {{- end }}
            {{- if has "capacity" .controllers }}
            - -capacity-configmap={{ include "numafit.name" $ }}-capacity
            {{- /* An image policy that admits the controller admits these, and GKE's quota for the class exists. */}}
            - {{ printf "-capacity-image=%s" (include "numafit.image" $) | toJson }}
            - {{ printf "-capacity-priority-class=%s" (.priorityClassName | default "") | toJson }}
            - -capacity-max-placeholders={{ .capacity.maxPlaceholders | int }}
            - -capacity-max-rounds={{ .capacity.maxRounds | int }}
            {{- end }}
            {{- range .extraArgs }}
            - {{ toJson . }}
            {{- end }}
          env:
            - name: KUBERNETES_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            {{- range .extraEnv }}
            - {{ toJson . }}
            {{- end }}
          volumeMounts:
            - {name: config, mountPath: /etc/numafit, readOnly: true}
            {{- range .extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        {{- include "numafit.configVolume" $c | nindent 8 }}
        {{- range .extraVolumes }}
        - {{ toJson . }}
        {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "numafit.clusterMetadata" $c }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  {{- if $gc }}
  - apiGroups: [topology.node.k8s.io]
    resources: [noderesourcetopologies]
    verbs: [get, list, delete]
  - apiGroups: [nfd.k8s-sigs.io]
    resources: [nodefeatures]
    verbs: [list, delete]
  {{- end }}
  {{- if or $features $groups }}
  - apiGroups: [nfd.k8s-sigs.io]
    resources: [nodefeatures{{ if $features }}, nodefeaturerules{{ end }}{{ if $groups }}, nodefeaturegroups{{ end }}]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  {{- end }}
  {{- if $features }}
  - apiGroups: [""]
    resources: [nodes, nodes/status]
    verbs: [patch]
  {{- end }}
---
{{ include "numafit.binding" (merge (dict "kind" "ClusterRole") $c) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "numafit.metadata" $c }}
rules:
  # RBAC cannot limit "create" to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $lease }}]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  {{- if $groups }}
  - apiGroups: [nfd.k8s-sigs.io]
    resources: [nodefeaturegroups/status]
    verbs: [patch]
  {{- end }}
---
{{ include "numafit.binding" (merge (dict "kind" "Role") $c) }}
{{- end }}
{{- end }}
