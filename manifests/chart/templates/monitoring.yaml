{{- define "numafit.monitoringMetadata" -}}
metadata:
  name: {{ include "numafit.name" .root }}{{ .suffix }}
  namespace: {{ .root.Release.Namespace | quote }}
  labels:
    {{- merge (include "numafit.labels" .root | fromYaml) (.root.Values.monitoring.labels | default dict) (.labels | default dict) | toYaml | nindent 4 }}
{{- end }}

{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "numafit.monitoringMetadata" (dict "root" .) }}
spec:
  selector:
    matchLabels:
      {{- include "numafit.labels" . | nindent 6 }}
  endpoints:
    # The scheduler serves with a certificate that it makes at start-up, and
    # answers only those who may get the URL /metrics.
    - port: https
      scheme: https
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      tlsConfig: {insecureSkipVerify: true}
    - port: http
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
{{- end }}
{{- if .Values.monitoring.prometheusRule }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "numafit.monitoringMetadata" (dict "root" .) }}
spec:
  {{- $groups := list }}
  {{- range (.Files.Get "monitoring/alerts.yaml" | fromYaml).groups }}
  {{- /* Each group is named after its component; one that is not installed raises no alerts. */}}
  {{- if (get $.Values (trimPrefix "numafit-" .name)).enabled }}{{ $groups = append $groups . }}{{ end }}
  {{- end }}
  {{- dict "groups" $groups | toYaml | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
{{ include "numafit.monitoringMetadata" (dict "root" . "suffix" "-dashboard" "labels" (dict "grafana_dashboard" "1")) }}
data:
  numafit.json: |
    {{- .Files.Get "monitoring/dashboard.json" | trim | nindent 4 }}
{{- end }}
