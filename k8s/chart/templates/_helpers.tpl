{{/* The namespaces that have a policy, as a JSON array. */}}
{{- define "postern.namespaces" -}}
{{- $namespaces := list }}
{{- range $name, $_ := .Values.policies }}
{{- $namespace := first (splitList "." $name) }}
{{- if eq $namespace $.Release.Namespace }}
{{- fail (printf "policies.%s: install postern in a namespace of its own" $name) }}
{{- else if not (hasKey $.Values.policies $namespace) }}
{{- fail (printf "policies.%s needs policies.%s, for the pods with no annotation" $name $namespace) }}
{{- else if not (hasPrefix "_" $name) }}
{{- $namespaces = append $namespaces $namespace }}
{{- end }}
{{- end }}
{{- uniq $namespaces | toJson }}
{{- end }}

{{- define "postern.filteredNamespaces" -}}
namespaceSelector:
  matchExpressions:
    - {key: kubernetes.io/metadata.name, operator: In, values: {{ include "postern.namespaces" . }}}
{{- end }}

{{/* For the spec of a pod that runs on each node, and needs no CNI. */}}
{{- define "postern.onNodes" -}}
hostNetwork: true
automountServiceAccountToken: false
priorityClassName: system-node-critical
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
securityContext:
  seccompProfile: {type: RuntimeDefault}
  seLinuxOptions: {type: spc_t}
{{- end }}

{{/* Takes the capabilities to keep. */}}
{{- define "postern.confined" -}}
securityContext:
  capabilities: {drop: [ALL], add: {{ toJson . }}}
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{- define "postern.nodeVolumes" -}}
- {name: state, hostPath: {path: {{ quote .Values.stateDir }}, type: DirectoryOrCreate}}
- {name: cni-conf, hostPath: {path: {{ quote .Values.cni.confDir }}, type: Directory}}
- {name: cni-bin, hostPath: {path: {{ quote .Values.cni.binDir }}, type: Directory}}
{{- end }}
