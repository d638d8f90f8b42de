groups:
  - name: ampfuse
    rules:
      # Half-open counts too: in a long outage a breaker goes back and forth between the two. One that nobody has called
      # for a minute stays half-open, but cuts nobody off. One endpoint or part is only a warning, since the rest serve.
      - alert: AmpfuseBreakerOpen
        expr: |
          count by (job, breaker, parent) (
            (ampfuse_breaker_state > 0 unless ampfuse_breaker_forced == 1 unless ampfuse_breaker_observing == 1)
            and ignoring (reason, outcome) (
              ampfuse_refused_total > ampfuse_refused_total offset 1m or ampfuse_calls_total > ampfuse_calls_total offset 1m
            )
          )
        for: 2m
        labels:
          severity: "{{ if $labels.parent }}warning{{ else }}critical{{ end }}"
        annotations:
          summary: "{{ $labels.breaker }} is cut off on {{ $value }} of the instances."
          description: "`ampfuse status` says why it opened."

      - alert: AmpfuseBreakerFlapping
        expr: |
          max by (job, breaker) (
            increase(ampfuse_transitions_total{to="closed"}[30m]) unless ignoring (to) ampfuse_breaker_observing == 1
          ) > 4
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.breaker }} keeps closing and opening again."
          description: "The upstream passes its probes and fails under load, or the trip rule is too touchy."

      # This also catches the outage of an upstream that is rarely called, or whose breaker only observes.
      - alert: AmpfuseCallsFailing
        expr: |
          sum by (job, breaker) (rate(ampfuse_calls_total{outcome=~"failure|timeout"}[5m]))
            / sum by (job, breaker) (rate(ampfuse_calls_total{outcome!="ignored"}[5m])) > 0.1
          unless on (job, breaker) ALERTS{alertname="AmpfuseBreakerOpen", alertstate="firing"}
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the calls to {{ $labels.breaker }} fail."

      - alert: AmpfuseAtConcurrencyLimit
        expr: |
          sum by (job, breaker) (
            rate(ampfuse_refused_total{reason="limit"}[2m]) unless ignoring (reason) ampfuse_breaker_observing == 1
          ) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Calls to {{ $labels.breaker }} are refused at its concurrency limit."

      - alert: AmpfuseThrottling
        expr: |
          sum by (job, breaker) (
            rate(ampfuse_refused_total{reason="throttle"}[2m]) unless ignoring (reason) ampfuse_breaker_observing == 1
          ) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.breaker }} is overloaded, and {{ $value | humanize }} calls a second are kept off it."
          description: "`ampfuse status` says how many it can serve."

      # An upstream's endpoints and parts show its force too, and are left out.
      - alert: AmpfuseForceLeftOn
        expr: |
          max by (job, breaker) (
            ampfuse_breaker_forced == 1
            unless on (job, parent) label_replace(ampfuse_breaker_forced == 1, "parent", "$1", "breaker", "(.+)")
          )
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
