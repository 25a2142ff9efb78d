apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: postern
spec:
  selector:
    matchLabels: {app: postern}
  template:
    metadata:
      labels: {app: postern}
      annotations: {kubectl.kubernetes.io/default-container: postern}
    spec:
      {{- include "postern.onNodes" . | nindent 6 }}
      # Pods' names are resolved by the cluster's DNS.
      dnsPolicy: ClusterFirstWithHostNet
      containers:
        - name: postern
          image: {{ quote .Values.image }}
          args:
            - daemon
            - --pods
            - --policy-dir=/etc/postern
            - --watch
            - --metrics=:{{ .Values.metricsPort }}
            {{- if .Values.caSecret }}
            - --ca-cert=/run/secrets/postern-ca/tls.crt
            - --ca-key=/run/secrets/postern-ca/tls.key
            {{- end }}
            {{- range .Values.args }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: {{ .Values.metricsPort }}}
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
          # Unlike /healthz, this fails only if the daemon itself has stalled.
          livenessProbe:
            httpGet: {path: /metrics, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 12
          resources: {{ toJson .Values.resources }}
          # The first two are for the gates. The others give the worker a user of its own.
          {{- include "postern.confined" (list "SYS_ADMIN" "NET_ADMIN" "SETUID" "SETGID" "KILL") | nindent 10 }}
          volumeMounts:
            - {name: state, mountPath: /var/lib/postern, mountPropagation: HostToContainer}
            - {name: policies, mountPath: /etc/postern, readOnly: true}
            - {name: credentials, mountPath: /run/secrets/postern, readOnly: true}
            {{- if .Values.caSecret }}
            - {name: ca, mountPath: /run/secrets/postern-ca, readOnly: true}
            {{- end }}
        - name: installer
          image: {{ quote .Values.image }}
          args:
            - cni
            - install
            - --watch
            - {{ printf "--state-dir=%s" .Values.stateDir | quote }}
            {{- with .Values.criSocket }}
            - {{ printf "--cri-socket=/run/cri/%s" (base .) | quote }}
            {{- end }}
          resources:
            requests: {cpu: 1m, memory: 16Mi}
          {{- include "postern.confined" list | nindent 10 }}
          volumeMounts:
            - {name: cni-conf, mountPath: /etc/cni/net.d}
            - {name: cni-bin, mountPath: /opt/cni/bin}
            {{- if .Values.criSocket }}
            # Without propagation, these would keep the node's mounts beneath them alive.
            - {name: state, mountPath: {{ quote .Values.stateDir }}, mountPropagation: HostToContainer, readOnly: true}
            - {name: cri, mountPath: /run/cri, mountPropagation: HostToContainer, readOnly: true}
            {{- end }}
      volumes:
        {{- include "postern.nodeVolumes" . | nindent 8 }}
        {{- with .Values.criSocket }}
        # The directory, since a runtime that restarts makes its socket anew.
        - {name: cri, hostPath: {path: {{ quote (dir .) }}, type: DirectoryOrCreate}}
        {{- end }}
        - {name: policies, configMap: {name: postern-policies}}
        - name: credentials
          secret: {secretName: postern-credentials, optional: true, defaultMode: 256}
        {{- if .Values.caSecret }}
        - {name: ca, secret: {secretName: {{ quote .Values.caSecret }}, defaultMode: 256}}
        {{- end }}
