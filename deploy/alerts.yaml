groups:
  - name: ampfuse
    rules:
      # Half-open counts too: in a long outage a breaker goes back and forth between the two.
      - alert: AmpfuseBreakerOpen
        expr: count by (job, breaker) (ampfuse_breaker_state > 0 unless ampfuse_breaker_forced == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.breaker }} is cut off on {{ $value }} of the instances."
          description: "`ampfuse status` says why it opened."

      - alert: AmpfuseBreakerFlapping
        expr: max by (job, breaker) (increase(ampfuse_transitions_total{to="closed"}[30m])) > 4
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.breaker }} keeps closing and opening again."
          description: "The upstream passes its probes and fails under load, or the trip rule is too touchy."

      - alert: AmpfuseCallsFailing
        expr: |
          sum by (job, breaker) (rate(ampfuse_calls_total{outcome=~"failure|timeout"}[5m]))
            / sum by (job, breaker) (rate(ampfuse_calls_total{outcome!="ignored"}[5m])) > 0.1
          unless max by (job, breaker) (ampfuse_breaker_state) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the calls to {{ $labels.breaker }} fail, and it is closed."

      - alert: AmpfuseAtConcurrencyLimit
        expr: sum by (job, breaker) (rate(ampfuse_refused_total{reason="limit"}[2m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Calls to {{ $labels.breaker }} are refused at its concurrency limit."

      - alert: AmpfuseForceLeftOn
        expr: max by (job, breaker) (ampfuse_breaker_forced) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.breaker }} has been forced for an hour."
          description: "`ampfuse release` ends the force."

      - alert: AmpfuseReloadRejected
        expr: ampfuse_reload_rejected == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} rejects its file, and may not survive a restart."

      - alert: AmpfuseFleetDisconnected
        expr: ampfuse_fleet_connected == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot use Redis, and decides alone."

      - alert: AmpfuseCallsUnguarded
        expr: increase(ampfuse_unguarded_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has no room for the breakers of more unlisted hosts."

      - alert: AmpfuseLogsDropped
        expr: increase(ampfuse_log_dropped_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} drops log lines: the disk is full, or their reader is stalled."
