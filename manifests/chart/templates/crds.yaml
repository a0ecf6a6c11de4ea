{{- /*
The CRDs that this release uses and the cluster lacks. The packaged chart has them in files/.

They are other projects' CRDs, so one that exists is never touched. Helm 4 would
apply a crds/ folder over it. As hooks they belong to no release, so they outlast
an upgrade, a rollback and an uninstall.
*/}}
{{- $used := list "noderesourcetopologies" }}
{{- if and .Values.updater.enabled .Values.updater.publishFeatures }}
{{- $used = append $used "nodefeatures" }}
{{- end }}
{{- range $controller, $resource := dict "features" "nodefeaturerules" "groups" "nodefeaturegroups" }}
{{- if and $.Values.controller.enabled (has $controller $.Values.controller.controllers) }}
{{- $used = concat $used (list "nodefeatures" $resource) }}
{{- end }}
{{- end }}

{{- range $path, $_ := .Files.Glob "files/*.yaml" }}
{{- range $.Files.Get $path | splitList "\n---" }}
{{- $crd := fromYaml . }}
{{- if and (has $crd.spec.names.plural $used) (not (lookup $crd.apiVersion $crd.kind "" $crd.metadata.name)) }}
{{- /* With no cluster, as in "helm template", every lookup is empty, and that shows nothing. */}}
{{- if lookup "v1" "Namespace" "" "kube-system" }}
{{- $_ := set $crd.metadata.annotations "helm.sh/hook" "pre-install,pre-upgrade" }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
