{{- with .Values.updater }}
{{- if .enabled }}
{{- $config := dict "excludeList" (.excludeList | default dict) | toYaml }}
{{- /* Whatever its root folder, the kubelet keeps the device checkpoint under the default one. */}}
{{- $moved := ne (clean .kubeletDir) "/var/lib/kubelet" }}
{{- $kubelet := ternary "/host-kubelet" "/host-var/lib/kubelet" $moved }}
{{- /* Root, with no capabilities: the podresources socket and the checkpoints are for root only. */}}
{{- $c := dict "root" $ "name" "updater" "scheme" "http" "port" .port "asRoot" true "file" "updater.yaml" "config" $config -}}
{{ include "numafit.accountAndService" $c }}
---
{{ include "numafit.configMap" $c }}
---
apiVersion: apps/v1
kind: DaemonSet
{{ include "numafit.metadata" $c }}
spec:
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  {{- include "numafit.pod" $c | nindent 2 }}
          command: [nrt-updater]
          args:
            - -config=/etc/numafit/{{ $c.file }}
            - -port={{ .port }}
            - -sysfs=/host-sys
            - -kubelet-state-dir={{ $kubelet }}
            - -podresources-socket={{ $kubelet }}/pod-resources/kubelet.sock
            {{- if .kubeletCAConfigMap }}
            - -kubelet-ca-file=/etc/kubelet-ca/ca.crt
            {{- end }}
            {{- if .publishFeatures }}
            - -publish-features
            {{- end }}
            {{- range .extraArgs }}
            - {{ toJson . }}
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: NODE_ADDRESS
              valueFrom: {fieldRef: {fieldPath: status.hostIP}}
            - name: KUBERNETES_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
          volumeMounts:
            - {name: config, mountPath: /etc/numafit, readOnly: true}
            - {name: sys, mountPath: /host-sys, readOnly: true}
            # The whole folder, because the kubelet replaces its checkpoints and its socket.
            # Without propagation this container would keep other pods' volumes mounted.
            - {name: kubelet, mountPath: {{ $kubelet }}, readOnly: true, mountPropagation: HostToContainer}
            {{- range .hiddenDirs }}
            - {name: empty, mountPath: {{ $kubelet }}/{{ . }}, readOnly: true}
            {{- end }}
            {{- if $moved }}
            - {name: device-plugins, mountPath: /host-var/lib/kubelet/device-plugins, readOnly: true}
            {{- end }}
            {{- if .kubeletCAConfigMap }}
            - {name: kubelet-ca, mountPath: /etc/kubelet-ca, readOnly: true}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ include "numafit.component.name" $c }}}
        - name: sys
          hostPath: {path: /sys, type: Directory}
        - name: kubelet
          hostPath: {path: {{ toJson .kubeletDir }}, type: Directory}
        - name: empty
          emptyDir: {}
        {{- if $moved }}
        - name: device-plugins
          hostPath: {path: /var/lib/kubelet/device-plugins, type: Directory}
        {{- end }}
        {{- with .kubeletCAConfigMap }}
        - name: kubelet-ca
          configMap: {name: {{ toJson . }}}
        {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "numafit.clusterMetadata" $c }}
rules:
  - apiGroups: [topology.node.k8s.io]
    resources: [noderesourcetopologies]
    verbs: [list, watch, create, patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  # Never nodes/proxy, which would also let it run commands in any pod.
  - apiGroups: [""]
    resources: [nodes, nodes/configz]
    verbs: [get]
---
{{ include "numafit.binding" (merge (dict "kind" "ClusterRole") $c) }}
{{- if .publishFeatures }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "numafit.metadata" $c }}
rules:
  - apiGroups: [nfd.k8s-sigs.io]
    resources: [nodefeatures]
    verbs: [get, list, watch, create, update]
---
{{ include "numafit.binding" (merge (dict "kind" "Role") $c) }}
{{- end }}
{{- end }}
{{- end }}
