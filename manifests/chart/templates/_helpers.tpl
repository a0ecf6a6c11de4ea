{{/* The prefix of every object's name. It leaves room for the longest suffix within 63 characters. */}}
{{- define "numafit.name" -}}
{{- ternary .Release.Name (printf "%s-numafit" .Release.Name) (contains "numafit" .Release.Name) | replace "." "-" | trunc 48 | trimSuffix "-" }}
{{- end }}

{{- define "numafit.image" -}}
{{- with .Values.image }}
{{- if .digest }}{{ .repository }}@{{ .digest }}
{{- else }}{{ .repository }}:{{ .tag | default $.Chart.AppVersion | replace "+" "_" }}
{{- end }}
{{- end }}
{{- end }}

{{- define "numafit.labels" -}}
app.kubernetes.io/name: numafit
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/*
The templates below take a component: a dict of the chart's root context ("root")
and a "name", which is also the key of the component's values.
*/}}

{{- define "numafit.component.name" -}}
{{ include "numafit.name" .root }}-{{ .name }}
{{- end }}

{{- define "numafit.component.labels" -}}
{{ include "numafit.labels" .root }}
app.kubernetes.io/component: {{ .name }}
{{- end }}

{{- define "numafit.clusterMetadata" -}}
metadata:
  name: {{ include "numafit.component.name" . }}{{ .suffix }}
  labels:
    {{- include "numafit.component.labels" . | nindent 4 }}
{{- end }}

{{- define "numafit.metadata" -}}
{{ include "numafit.clusterMetadata" . }}
  namespace: {{ .namespace | default .root.Release.Namespace | quote }}
{{- end }}

{{/*
Binds the component's service account to a role of the given "kind". The role is
the component's own unless "role" names another; "suffix" then tells the bindings apart.
*/}}
{{- define "numafit.binding" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
{{ include (ternary "numafit.metadata" "numafit.clusterMetadata" (eq .kind "Role")) . }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ .kind }}
  name: {{ .role | default (include "numafit.component.name" .) }}
subjects:
  - kind: ServiceAccount
    name: {{ include "numafit.component.name" . }}
    namespace: {{ .root.Release.Namespace | quote }}
{{- end }}

{{/* The component's service account, and a headless Service that Prometheus finds its pods by. */}}
{{- define "numafit.accountAndService" -}}
apiVersion: v1
kind: ServiceAccount
{{ include "numafit.metadata" . }}
{{- if .root.Values.monitoring.serviceMonitor }}
---
apiVersion: v1
kind: Service
{{ include "numafit.metadata" . }}
spec:
  clusterIP: None
  selector:
    {{- include "numafit.component.labels" . | nindent 4 }}
  ports:
    - name: {{ .scheme }}
      port: {{ .port }}
      targetPort: {{ .scheme }}
{{- end }}
{{- end }}

{{/*
A workload's selector and pod template, up to and including the fields that all
three containers share. It also takes "config", whose change rolls the pods, and
the "scheme" and "port" of the health and metrics endpoints.
*/}}
{{- define "numafit.pod" -}}
{{- $values := get .root.Values .name }}
{{- $labels := include "numafit.component.labels" . -}}
selector:
  matchLabels:
    {{- $labels | nindent 4 }}
template:
  metadata:
    labels:
      {{- merge (fromYaml $labels) ($values.podLabels | default dict) | toYaml | nindent 6 }}
    annotations:
      {{- merge (dict "checksum/config" (sha256sum .config)) ($values.podAnnotations | default dict) | toYaml | nindent 6 }}
  spec:
    serviceAccountName: {{ include "numafit.component.name" . }}
    priorityClassName: {{ $values.priorityClassName | default "" | quote }}
    enableServiceLinks: false
    nodeSelector:
      {{- merge (dict "kubernetes.io/os" "linux") ($values.nodeSelector | default dict) | toYaml | nindent 6 }}
    {{- with .root.Values.image.pullSecrets }}
    imagePullSecrets:
      {{- toYaml . | nindent 6 }}
    {{- end }}
    {{- with $values.tolerations }}
    tolerations:
      {{- toYaml . | nindent 6 }}
    {{- end }}
    {{- with $values.affinity }}
    affinity:
      {{- toYaml . | nindent 6 }}
    {{- end }}
    {{- if gt (int $values.replicas) 1 }}
    topologySpreadConstraints:
      - topologyKey: kubernetes.io/hostname
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            {{- $labels | nindent 12 }}
    {{- end }}
    containers:
      - name: {{ .name }}
        image: {{ include "numafit.image" .root | quote }}
        imagePullPolicy: {{ .root.Values.image.pullPolicy }}
        terminationMessagePolicy: FallbackToLogsOnError
        ports:
          - name: {{ .scheme }}
            containerPort: {{ .port }}
        livenessProbe:
          httpGet: {path: {{ .livez | default "/healthz" }}, port: {{ .scheme }}, scheme: {{ upper .scheme }}}
          initialDelaySeconds: 10
          timeoutSeconds: 5
          failureThreshold: 6
        readinessProbe:
          httpGet: {path: /readyz, port: {{ .scheme }}, scheme: {{ upper .scheme }}}
          timeoutSeconds: 5
        resources:
          {{- $values.resources | default dict | toYaml | nindent 10 }}
        securityContext:
          {{- $context := include "numafit.securityContext" . | fromYaml }}
          {{- range $key, $value := $values.securityContext }}{{ $_ := set $context $key $value }}{{ end }}
          {{- toYaml $context | nindent 10 }}
{{- end }}

{{- define "numafit.securityContext" -}}
{{- $id := ternary 0 65532 (.asRoot | default false) -}}
runAsNonRoot: {{ not .asRoot }}
runAsUser: {{ $id }}
runAsGroup: {{ $id }}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* The component's ConfigMap, with its "config" under the name "file". */}}
{{- define "numafit.configMap" -}}
apiVersion: v1
kind: ConfigMap
{{ include "numafit.metadata" . }}
data:
  {{ .file }}: |
    {{- .config | nindent 4 }}
{{- end }}
