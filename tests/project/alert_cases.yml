# For `promtool test rules`. Each case lists every alert that fires, so the others must be silent.
rule_files: [../../cli/share/alerts.yml]
evaluation_interval: 1m
tests:
  - name: one idle process of a busy fleet is no alarm, nor one that restarts
    interval: 1m
    input_series:
      - {series: 'weir_backlog_messages{consumer="a",instance="1"}', values: 500x90}
      - {series: 'weir_backlog_messages{consumer="a",instance="2"}', values: 500x90}
      - {series: 'weir_acked_messages_total{consumer="a",instance="1"}', values: 0+100x30 0+100x59}
      - {series: 'weir_acked_messages_total{consumer="a",instance="2"}', values: 0x90}
      - {series: 'weir_skipped_messages_total{consumer="a",instance="1"}', values: 0x90}
      - {series: 'weir_skipped_messages_total{consumer="a",instance="2"}', values: 0x90}
      - {series: 'weir_failed_attempts_total{consumer="a",instance="1"}', values: 0+10x90}
      - {series: 'weir_oldest_message_age_seconds{consumer="a",instance="1"}', values: 20x90}
      - {series: 'weir_ready{consumer="a",instance="1"}', values: 1x90}
      - {series: 'weir_ready{consumer="a",instance="2"}', values: 0x20 stale}
      - {series: 'weir_dead_letters{consumer="a",instance="1"}', values: 0x90}
      - {series: 'weir_waiting_messages{consumer="a",instance="1"}', values: 5000x90}
      - {series: 'weir_paused{consumer="a",instance="1"}', values: 0x90}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[90m])', eval_time: 90m}

  - name: a stall is seen by the backlog, or by the held messages where that is unknown
    interval: 1m
    input_series:
      - {series: 'weir_backlog_messages{consumer="a"}', values: 500x30}
      - {series: 'weir_held_messages{consumer="a"}', values: 0x30}
      - {series: 'weir_oldest_message_age_seconds{consumer="a"}', values: 0+60x30}
      - {series: 'weir_acked_messages_total{consumer="a"}', values: 7x30}
      - {series: 'weir_skipped_messages_total{consumer="a"}', values: 0x30}
      - {series: 'weir_held_messages{consumer="b"}', values: 10x30}
      - {series: 'weir_acked_messages_total{consumer="b"}', values: 7x30}
      - {series: 'weir_skipped_messages_total{consumer="b"}', values: 0x30}
    promql_expr_test:
      - expr: &firing count by (alertname, consumer) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="WeirStalled",consumer="a"}', value: 1}
          - {labels: '{alertname="WeirStalled",consumer="b"}', value: 1}
          - {labels: '{alertname="WeirFallingBehind",consumer="a"}', value: 1}

  - name: a pause is no stall, and is reported once it is forgotten
    interval: 1m
    input_series:
      - {series: 'weir_backlog_messages{consumer="a"}', values: 500x70}
      - {series: 'weir_oldest_message_age_seconds{consumer="a"}', values: 0+60x70}
      - {series: 'weir_acked_messages_total{consumer="a"}', values: 7x70}
      - {series: 'weir_skipped_messages_total{consumer="a"}', values: 0x70}
      - {series: 'weir_paused{consumer="a"}', values: 1x70}
    promql_expr_test:
      - {expr: *firing, eval_time: 50m}
      - expr: *firing
        eval_time: 70m
        exp_samples: [{labels: '{alertname="WeirLeftPaused",consumer="a"}', value: 1}]

  - name: each of the other troubles has its alert
    interval: 1m
    input_series:
      - {series: 'weir_ready{consumer="unready"}', values: 0x70}
      - {series: 'weir_ready{consumer="gone"}', values: 1x40 stale}
      - {series: 'weir_acked_messages_total{consumer="failing"}', values: 0+100x70}
      - {series: 'weir_failed_attempts_total{consumer="failing"}', values: 0+50x70}
      - {series: 'weir_waiting_messages{consumer="waiting"}', values: 0+100x70}
      - {series: 'weir_dead_letters{consumer="dead",instance="1"}', values: 3x70}
      - {series: 'weir_dead_letters{consumer="dead",instance="2"}', values: 3x70}
    promql_expr_test:
      - expr: *firing
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="WeirNotReady",consumer="unready"}', value: 1}
          - {labels: '{alertname="WeirGone",consumer="gone"}', value: 1}
          - {labels: '{alertname="WeirReceiverFailing",consumer="failing"}', value: 1}
          - {labels: '{alertname="WeirWaitingGrows",consumer="waiting"}', value: 1}
          - {labels: '{alertname="WeirDeadLetters",consumer="dead"}', value: 1}
    alert_rule_test:
      - alertname: WeirDeadLetters
        eval_time: 70m
        exp_alerts:
          - exp_labels: {consumer: dead, severity: warning}
            exp_annotations:
              summary: dead has 3 dead letters
              description: Run `weir dead summary`, mend the cause, and run `weir dead retry`.
