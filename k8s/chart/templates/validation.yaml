{{- if and .Values.admission.validate (ne (include "postern.namespaces" .) "[]") }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: postern-pods
spec:
  failurePolicy: Fail
  matchConstraints:
    {{- include "postern.filteredNamespaces" . | nindent 4 }}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/ephemeralcontainers]}
  variables:
    - name: init
      expression: object.spec.?initContainers.orValue([])
    - name: all
      expression: >-
        variables.init + object.spec.containers + object.spec.?ephemeralContainers.orValue([])
  validations:
    # One with a restartPolicy would not be waited for. A running pod may have an older image.
    - message: 'the first init container must run `postern wait`, from {{ .Values.image }}'
      expression: >-
        size(variables.init) > 0 && !has(variables.init[0].restartPolicy) &&
        !has(variables.init[0].command) &&
        variables.init[0].?args.orValue([''])[0] == 'wait' &&
        variables.init[0].args.all(word, word == 'wait' || word.startsWith('--trust-dir=/')) &&
        (oldObject != null || variables.init[0].image in {{ append .Values.admission.earlierImages .Values.image | toJson }})
    # A debug container would not wait its turn.
    - message: a debug container must wait until `postern wait` has ended
      expression: >-
        oldObject == null ||
        oldObject.status.?initContainerStatuses.orValue([]).exists(status,
          status.name == variables.init[0].name &&
          status.?state.?terminated.?exitCode.orValue(1) == 0)
    - message: the pod may not be privileged, or use the node's namespaces or a hostPath volume
      expression: >-
        !object.spec.?hostNetwork.orValue(false) && !object.spec.?hostPID.orValue(false) &&
        !object.spec.?hostIPC.orValue(false) &&
        object.spec.?volumes.orValue([]).all(volume, !has(volume.hostPath)) &&
        variables.all.all(c, !c.?securityContext.?privileged.orValue(false))
    # With NET_ADMIN on the node's kernel, a pod can add a link to its gate's, which no rule sees.
    - message: >-
        a capability such as NET_ADMIN or SYS_ADMIN needs `hostUsers: false`, or a runtime class
        of postern's admission.sandboxedRuntimes
      expression: >-
        !object.spec.?hostUsers.orValue(true) ||
        object.spec.?runtimeClassName.orValue('') in {{ toJson .Values.admission.sandboxedRuntimes }} ||
        variables.all.all(c, c.?securityContext.?capabilities.?add.orValue([]).all(name, name in [
          'AUDIT_WRITE', 'CHOWN', 'DAC_OVERRIDE', 'FOWNER', 'FSETID', 'IPC_LOCK', 'KILL', 'MKNOD',
          'NET_BIND_SERVICE', 'NET_RAW', 'SETFCAP', 'SETGID', 'SETPCAP', 'SETUID', 'SYS_CHROOT',
          'SYS_NICE', 'SYS_PTRACE']))
    # The kubelet would make the request, from the node.
    - message: a probe or a lifecycle hook may not name a host
      expression: >-
        (variables.init + object.spec.containers).all(c,
          [c.?livenessProbe.?httpGet.?host, c.?livenessProbe.?tcpSocket.?host,
           c.?readinessProbe.?httpGet.?host, c.?readinessProbe.?tcpSocket.?host,
           c.?startupProbe.?httpGet.?host, c.?startupProbe.?tcpSocket.?host,
           c.?lifecycle.?postStart.?httpGet.?host, c.?lifecycle.?postStart.?tcpSocket.?host,
           c.?lifecycle.?preStop.?httpGet.?host, c.?lifecycle.?preStop.?tcpSocket.?host]
          .all(host, host.orValue('') == ''))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: postern-pods
spec:
  policyName: postern-pods
  validationActions: [Deny]
{{- end }}
