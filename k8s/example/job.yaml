# Succeeds if the allowed host answers and the other does not.
apiVersion: batch/v1
kind: Job
metadata:
  name: fetch
spec:
  backoffLimit: 0
  template:
    metadata:
      labels:
        app: fetch
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: fetch
          image: workload:0.1.0
          command:
            - sh
            - -c
            - curl -sS https://example.com/ && ! curl -sS https://example.net/
          envFrom:
            - configMapRef:
                name: postern-trust
          volumeMounts:
            - name: postern-trust
              mountPath: /run/postern-trust
              readOnly: true
          securityContext:
            capabilities:
              drop: [ALL]
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
