{{- $_ := include "postern.namespaces" . }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: postern-policies
data:
  {{- range $name, $policy := .Values.policies }}
  {{- if eq $.Values.mode "closed" }}
  {{ $name }}.yaml: "version: 1\nmode: closed\n"
  {{- else }}
  {{ $name }}.yaml: {{ ternary $policy (toYaml $policy) (kindIs "string" $policy) | toJson }}
  {{- end }}
  {{- end }}
{{- with .Values.credentials }}
---
apiVersion: v1
kind: Secret
metadata:
  name: postern-credentials
data:
  {{- range $name, $value := . }}
  {{ quote $name }}: {{ b64enc $value | quote }}
  {{- end }}
{{- end }}
