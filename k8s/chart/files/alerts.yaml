# Prometheus alert rules for `postern daemon --metrics`, scraped as the job "postern".
groups:
  - name: postern
    rules:
      - alert: PosternDenials
        expr: increase(postern_denials_total[10m]) > 0
        labels: {severity: info}
        annotations:
          summary: A workload was denied. `postern log --denied` says what.
      - alert: PosternDenialFlood
        expr: rate(postern_denials_total[5m]) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A workload has been denied more than once a second for five minutes.
      - alert: PosternKilled
        expr: postern_sandboxes_killed > 0
        labels: {severity: warning}
        annotations:
          summary: A sandbox is killed, or its policy is closed.
      - alert: PosternTampering
        expr: increase(postern_events_total{event="tamper"}[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: Someone changed postern's rules, or was refused at its control socket.
      - alert: PosternDown
        expr: up{job="postern"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: postern does not answer. While it is down, its sandboxes have no way out.
      - alert: PosternAuditLogFailing
        expr: postern_audit_writable == 0
        labels: {severity: critical}
        annotations:
          summary: The audit log cannot be written, so new connections are denied.
      - alert: PosternWorkerRestarting
        expr: changes(postern_worker_start_time_seconds[15m]) > 2
        labels: {severity: warning}
        annotations:
          summary: The worker keeps restarting, which cuts live connections.
      - alert: PosternNearlyFull
        expr: postern_connections / postern_connections_max > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Connections are near the descriptor limit, past which they are denied.
