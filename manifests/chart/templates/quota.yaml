{{- $critical := list }}
{{- range list .Values.scheduler .Values.updater .Values.controller }}
{{- if and .enabled (has .priorityClassName (list "system-cluster-critical" "system-node-critical")) }}
{{- $critical = append $critical .priorityClassName }}
{{- end }}
{{- end }}
{{- if and $critical .Values.priorityQuota -}}
# GKE admits pods of these classes only in a namespace that has a quota for them.
apiVersion: v1
kind: ResourceQuota
{{ include "numafit.metadata" (dict "root" . "suffix" "-critical-pods") }}
spec:
  hard: {pods: 1G}
  scopeSelector:
    matchExpressions:
      - scopeName: PriorityClass
        operator: In
        values: [{{ $critical | uniq | join ", " }}]
{{- end }}
