# In a namespace labelled postern=required, refuses a pod whose workload could get past postern.
# It catches mistakes. Whoever may create pods there can still give postern any image or policy.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: postern
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels:
        postern: required
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [pods/ephemeralcontainers]
  variables:
    - name: init
      expression: object.spec.?initContainers.orValue([])
    - name: others
      expression: >-
        (variables.init + object.spec.containers + object.spec.?ephemeralContainers.orValue([]))
        .filter(c, c.name != 'postern')
    - name: volumes
      expression: object.spec.?volumes.orValue([])
    # The Secrets that postern mounts.
    - name: secrets
      expression: >-
        variables.volumes.filter(volume, has(volume.secret) && variables.init.exists(c,
          c.name == 'postern' && c.?volumeMounts.orValue([]).exists(m, m.name == volume.name)))
        .map(volume, volume.secret.secretName)
    # The volumes that hold one of them, under any name.
    - name: secretVolumes
      expression: >-
        variables.volumes.filter(volume,
          volume.name == 'postern-credentials' ||
          volume.?secret.?secretName.orValue('') in variables.secrets ||
          volume.?projected.?sources.orValue([]).exists(source,
            source.?secret.?name.orValue('') in variables.secrets))
        .map(volume, volume.name)
  validations:
    - message: postern must be the first init container, with restartPolicy Always and a startupProbe
      expression: >-
        size(variables.init) > 0 && variables.init[0].name == 'postern' &&
        variables.init[0].?restartPolicy.orValue('') == 'Always' &&
        has(variables.init[0].startupProbe)
    - message: other containers must drop ALL capabilities, and may add only NET_BIND_SERVICE
      expression: >-
        variables.others.all(c,
          !c.?securityContext.?privileged.orValue(false) &&
          'ALL' in c.?securityContext.?capabilities.?drop.orValue([]) &&
          c.securityContext.capabilities.?add.orValue([]).all(name, name == 'NET_BIND_SERVICE'))
    - message: other containers may not mount postern-state or share postern's processes
      expression: >-
        !object.spec.?shareProcessNamespace.orValue(false) &&
        variables.others.all(c,
          c.?targetContainerName.orValue('') != 'postern' &&
          c.?volumeMounts.orValue([]).all(mount, mount.name != 'postern-state'))
    - message: other containers may not use a Secret that postern mounts
      expression: >-
        variables.others.all(c,
          !c.?volumeMounts.orValue([]).exists(mount, mount.name in variables.secretVolumes) &&
          !c.?envFrom.orValue([]).exists(e, e.?secretRef.?name.orValue('') in variables.secrets) &&
          !c.?env.orValue([]).exists(e,
            e.?valueFrom.?secretKeyRef.?name.orValue('') in variables.secrets))
    - message: other containers may mount postern-trust only with readOnly
      expression: >-
        variables.others.all(c, c.?volumeMounts.orValue([]).all(mount,
          mount.name != 'postern-trust' || mount.?readOnly.orValue(false)))
    - message: the pod may not use the node's namespaces or a hostPath volume
      expression: >-
        !object.spec.?hostNetwork.orValue(false) && !object.spec.?hostPID.orValue(false) &&
        !object.spec.?hostIPC.orValue(false) &&
        variables.volumes.all(volume, !has(volume.hostPath))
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
  name: postern
spec:
  policyName: postern
  validationActions: [Deny]
