{{- if .Values.routing.enabled }}
{{- $scheduler := .Values.scheduler }}
{{- $profiles := list }}
{{- range ($scheduler.config).profiles | default (list (dict "schedulerName" $scheduler.name)) }}
{{- $profiles = append $profiles .schedulerName }}
{{- end }}
{{- if not (and $scheduler.enabled (has $scheduler.name $profiles)) }}
{{- fail (printf "routing.enabled would send pods to the scheduler %q, which this release does not run. Set scheduler.enabled, and make scheduler.name the name of one of its profiles." $scheduler.name) }}
{{- end }}

{{- $served := .Capabilities.APIVersions }}
{{- $version := "" }}
{{- range list "v1beta1" "v1" }}
{{- if $served.Has (printf "admissionregistration.k8s.io/%s/MutatingAdmissionPolicy" .) }}{{ $version = . }}{{ end }}
{{- end }}
{{- /* With no cluster, as in "helm template", Helm knows no kinds at all. */}}
{{- if and (not $version) (not ($served.Has "v1/Pod")) (semverCompare ">=1.36.0-0" .Capabilities.KubeVersion.Version) }}
{{- $version = "v1" }}
{{- end }}
{{- if not $version }}
{{- fail (printf "routing.enabled needs MutatingAdmissionPolicy, which this API server does not serve. It is on from Kubernetes 1.36. Until then, leave routing off and put \"schedulerName: %s\" in your pod templates, or have a mutating webhook set it." $scheduler.name) }}
{{- end }}

{{- $c := dict "root" . "suffix" "-routing" -}}
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicy
{{ include "numafit.clusterMetadata" $c }}
spec:
  # A fault here must not keep pods from being created.
  failurePolicy: Ignore
  reinvocationPolicy: IfNeeded
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  matchConditions:
    # The API server has filled in the default by now.
    - name: names-no-other-scheduler
      expression: object.spec.schedulerName == "default-scheduler"
    - name: has-no-node
      expression: object.spec.?nodeName.orValue("") == ""
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          [JSONPatch{op: "replace", path: "/spec/schedulerName", value: {{ toJson $scheduler.name }}}]
---
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicyBinding
{{ include "numafit.clusterMetadata" $c }}
spec:
  policyName: {{ include "numafit.name" . }}{{ $c.suffix }}
  matchResources:
    namespaceSelector:
      matchLabels: {numafit.io/schedule: "true"}
      matchExpressions:
        # These pods have to be scheduled while numafit is down.
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: {{ list "kube-system" .Release.Namespace | uniq | toJson }}
{{- end }}
