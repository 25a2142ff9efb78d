# The patch's target decides what this applies to, not the kind and name here.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      # In the node's network namespace, postern would filter the node.
      hostNetwork: false
      shareProcessNamespace: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
      initContainers:
        - name: postern
          image: postern:0.1.0
          args:
            - daemon
            - --all
            - --policy=/etc/postern/policy.yaml
            - --metrics=:9400
            # The worker keeps the uid and gives up the capability; another uid would take two more.
            - --run-as=0:0
            - --watch
            - --trust-dir=/run/postern-trust
          restartPolicy: Always
          ports:
            - name: postern-metrics
              containerPort: 9400
          # Without this probe, the next container would start before the rules are in place.
          startupProbe:
            httpGet:
              path: /healthz
              port: 9400
            periodSeconds: 1
            failureThreshold: 60
          # Unlike /healthz, this fails only if the daemon itself has stalled.
          livenessProbe:
            httpGet:
              path: /metrics
              port: 9400
            timeoutSeconds: 5
            failureThreshold: 12
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests:
              cpu: 50m
              memory: 32Mi
          securityContext:
            # Kubernetes makes an added capability effective only for root.
            runAsUser: 0
            runAsGroup: 0
            runAsNonRoot: false
            capabilities:
              drop: [ALL]
              add: [NET_ADMIN]
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile:
              type: RuntimeDefault
          volumeMounts:
            # The whole directory: a subPath mount never sees the ConfigMap change.
            - name: postern-policy
              mountPath: /etc/postern
              readOnly: true
            # The control socket and the CA's key are here, so no other container may mount it.
            - name: postern-state
              mountPath: /var/lib/postern
            - name: postern-credentials
              mountPath: /run/secrets/postern
              readOnly: true
            # Certificates only. Other containers mount it read-only.
            - name: postern-trust
              mountPath: /run/postern-trust
      volumes:
        - name: postern-policy
          configMap:
            name: postern-policy
        - name: postern-state
          emptyDir: {}
        - name: postern-credentials
          secret:
            secretName: postern-credentials
            optional: true
            # Root owns the files, so postern reads them with no capability.
            defaultMode: 0400
        - name: postern-trust
          emptyDir: {}
