{{- $api := "" }}
{{- range list "admissionregistration.k8s.io/v1beta1" "admissionregistration.k8s.io/v1" }}
{{- if $.Capabilities.APIVersions.Has (printf "%s/MutatingAdmissionPolicy" .) }}{{ $api = . }}{{ end }}
{{- end }}
{{- if and $api .Values.admission.mutate (ne (include "postern.namespaces" .) "[]") }}
{{- $trust := list }}
{{- range .Files.Lines "files/trust.env" }}
{{- if regexMatch "^[A-Z]" . }}{{ $trust = append $trust (regexSplit "=" . 2) }}{{ end }}
{{- end }}
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicy
metadata:
  name: postern-pods
spec:
  failurePolicy: Fail
  # For the containers that a webhook adds.
  reinvocationPolicy: IfNeeded
  matchConstraints:
    {{- include "postern.filteredNamespaces" . | nindent 4 }}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  mutations:
    # A container keeps any of these variables that its spec sets.
    {{- range list "initContainers" "containers" }}
    - patchType: ApplyConfiguration
      applyConfiguration:
        expression: >-
          Object{spec: Object.spec{
            volumes: [Object.spec.volumes{
              name: 'postern-trust', emptyDir: Object.spec.volumes.emptyDir{}}],
            {{ . }}: object.spec.?{{ . }}.orValue([]).filter(c, c.name != 'postern-wait').map(c,
              Object.spec.{{ . }}{
                name: c.name,
                volumeMounts: [Object.spec.{{ . }}.volumeMounts{
                  name: 'postern-trust', mountPath: '/run/postern-trust', readOnly: true}],
                env: {{ toJson $trust }}
                  .filter(pair, !c.?env.orValue([]).exists(own, own.name == pair[0]))
                  .map(pair, Object.spec.{{ . }}.env{name: pair[0], value: pair[1]})})}}
    {{- end }}
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          object.spec.?initContainers.orValue([]).exists(c, c.name == 'postern-wait') ? [] :
          (size(object.spec.?initContainers.orValue([])) > 0 ? [] :
            [JSONPatch{op: 'add', path: '/spec/initContainers', value: []}]) +
          [JSONPatch{op: 'add', path: '/spec/initContainers/0', value: {
            'name': dyn('postern-wait'),
            'image': dyn({{ toJson .Values.image }}),
            'args': dyn(['wait', '--trust-dir=/run/postern-trust']),
            'volumeMounts': dyn([{'name': 'postern-trust', 'mountPath': '/run/postern-trust'}]),
            'resources': dyn({'limits': {'cpu': '100m', 'memory': '64Mi'}}),
            'securityContext': dyn({
              'runAsNonRoot': dyn(true),
              'runAsUser': dyn(65534),
              'allowPrivilegeEscalation': dyn(false),
              'readOnlyRootFilesystem': dyn(true),
              'capabilities': dyn({'drop': ['ALL']}),
              'seccompProfile': dyn({'type': 'RuntimeDefault'})})}}]
---
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: postern-pods
spec:
  policyName: postern-pods
{{- end }}
