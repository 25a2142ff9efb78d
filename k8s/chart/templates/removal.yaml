# A pod of the daemon cannot tell an uninstall from an upgrade, so these two hooks take the plugin
# out. Helm does not wait for a DaemonSet, and deletes both once the Job has ended.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: postern-removal
  annotations:
    helm.sh/hook: post-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
spec:
  selector:
    matchLabels: {app: postern-removal}
  template:
    metadata:
      labels: {app: postern-removal}
    spec:
      {{- include "postern.onNodes" . | nindent 6 }}
      terminationGracePeriodSeconds: 1
      initContainers:
        - name: remove
          image: {{ quote .Values.image }}
          args: [cni, remove]
          {{- include "postern.confined" (list "SYS_ADMIN" "NET_ADMIN") | nindent 10 }}
          volumeMounts:
            - {name: state, mountPath: /var/lib/postern}
            - {name: cni-conf, mountPath: /etc/cni/net.d}
            - {name: cni-bin, mountPath: /opt/cni/bin}
      containers:
        - name: done
          image: {{ quote .Values.image }}
          command: [sleep, infinity]
          {{- include "postern.confined" list | nindent 10 }}
      volumes:
        {{- include "postern.nodeVolumes" . | nindent 8 }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: postern-removal
  annotations:
    helm.sh/hook: post-delete
    helm.sh/hook-weight: "1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
spec:
  template:
    spec:
      {{- include "postern.onNodes" . | nindent 6 }}
      restartPolicy: OnFailure
      containers:
        - name: wait
          image: {{ quote .Values.image }}
          command: [sleep, {{ quote .Values.removalSeconds }}]
          {{- include "postern.confined" list | nindent 10 }}
