# promtool test rules deploy/alerts.test.yaml
rule_files: [alerts.yaml]

tests:
  - name: probing does not hide an outage, and no blip, force, observer, abandoned breaker or single part pages
    interval: 1m
    input_series:
      - {series: 'ampfuse_breaker_state{instance="a", breaker="down"}', values: 0 1 2 1 2 1}
      - {series: 'ampfuse_breaker_state{instance="b", breaker="down"}', values: 0 2 1 1 1 2}
      - {series: 'ampfuse_breaker_state{instance="a", breaker="blip"}', values: 0 0 0 0 1 0}
      - {series: 'ampfuse_breaker_state{instance="a", breaker="forced"}', values: 1x70}
      - {series: 'ampfuse_breaker_forced{instance="a", breaker="forced"}', values: 1x70}
      - {series: 'ampfuse_breaker_forced{instance="a", breaker="forced@east", parent="forced"}', values: 1x70}
      - {series: 'ampfuse_breaker_state{instance="a", breaker="observer"}', values: 1x70}
      - {series: 'ampfuse_breaker_observing{instance="a", breaker="observer"}', values: 1x70}
      - {series: 'ampfuse_breaker_state{instance="a", breaker="abandoned"}', values: 0 2x70}
      - {series: 'ampfuse_breaker_state{instance="a", breaker="u[x]", parent="u"}', values: 1x5}
      - {series: 'ampfuse_refused_total{instance="a", breaker="down", reason="open"}', values: 0+9x5}
      - {series: 'ampfuse_calls_total{instance="b", breaker="down", outcome="failure"}', values: 0+1x5}
      - {series: 'ampfuse_refused_total{instance="a", breaker="blip", reason="open"}', values: 0+9x5}
      - {series: 'ampfuse_refused_total{instance="a", breaker="forced", reason="open"}', values: 0+9x70}
      - {series: 'ampfuse_refused_total{instance="a", breaker="observer", reason="open"}', values: 0+9x70}
      - {series: 'ampfuse_refused_total{instance="a", breaker="observer", reason="limit"}', values: 0+9x70}
      - {series: 'ampfuse_refused_total{instance="a", breaker="abandoned", reason="open"}', values: 0 5 9x70}
      - {series: 'ampfuse_refused_total{instance="a", breaker="u[x]", parent="u", reason="open"}', values: 0+9x5}
    alert_rule_test:
      - eval_time: 4m
        alertname: AmpfuseBreakerOpen
        exp_alerts:
          - exp_labels: {severity: critical, breaker: down}
            exp_annotations:
              summary: down is cut off on 2 of the instances.
              description: "`ampfuse status` says why it opened."
          - exp_labels: {severity: warning, breaker: "u[x]", parent: u}
            exp_annotations:
              summary: u[x] is cut off on 1 of the instances.
              description: "`ampfuse status` says why it opened."
    promql_expr_test:
      - expr: count by (alertname, breaker) (ALERTS{alertstate="firing"})
        eval_time: 65m
        exp_samples: [{labels: '{alertname="AmpfuseForceLeftOn", breaker="forced"}', value: 1}]

  - name: each warning fires for its own trouble, and for no healthy series
    interval: 1m
    input_series:
      - {series: 'ampfuse_transitions_total{breaker="flaps", to="closed"}', values: 0+1x20}
      - {series: 'ampfuse_transitions_total{breaker="down", to="open"}', values: 0+1x20}
      - {series: 'ampfuse_calls_total{breaker="sick", outcome="success"}', values: 0+80x20}
      - {series: 'ampfuse_calls_total{breaker="sick", outcome="timeout"}', values: 0+20x20}
      - {series: 'ampfuse_calls_total{breaker="well", outcome="success"}', values: 0+99x20}
      - {series: 'ampfuse_calls_total{breaker="well", outcome="failure"}', values: 0+1x20}
      - {series: 'ampfuse_refused_total{breaker="busy", reason="limit"}', values: 0+5x20}
      - {series: 'ampfuse_refused_total{breaker="well", reason="limit"}', values: 7x20}
      - {series: 'ampfuse_refused_total{breaker="swamped", reason="throttle"}', values: 0+5x20}
      - {series: 'ampfuse_reload_rejected{instance="a"}', values: 1x20}
      - {series: 'ampfuse_reload_rejected{instance="b"}', values: 0x20}
      - {series: 'ampfuse_fleet_connected{instance="a"}', values: 0x20}
      - {series: 'ampfuse_fleet_connected{instance="b"}', values: 1x20}
      - {series: 'ampfuse_unguarded_total{instance="a"}', values: 0+1x20}
      - {series: 'ampfuse_log_dropped_total{instance="a"}', values: 0+1x20}
      - {series: 'ampfuse_log_dropped_total{instance="b"}', values: 9x20}
    promql_expr_test:
      - expr: count by (alertname, breaker, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="AmpfuseBreakerFlapping", breaker="flaps"}', value: 1}
          - {labels: '{alertname="AmpfuseCallsFailing", breaker="sick"}', value: 1}
          - {labels: '{alertname="AmpfuseAtConcurrencyLimit", breaker="busy"}', value: 1}
          - {labels: '{alertname="AmpfuseThrottling", breaker="swamped"}', value: 1}
          - {labels: '{alertname="AmpfuseReloadRejected", instance="a"}', value: 1}
          - {labels: '{alertname="AmpfuseFleetDisconnected", instance="a"}', value: 1}
          - {labels: '{alertname="AmpfuseCallsUnguarded", instance="a"}', value: 1}
          - {labels: '{alertname="AmpfuseLogsDropped", instance="a"}', value: 1}
