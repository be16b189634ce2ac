# Prometheus's alert rules for Weir. Name this file in `rule_files`, and fit the times to your work.
# Each rule judges a consumer's whole fleet. If consumers of one name run in several places, add the
# label that tells them apart to each `by` and `on`.
groups:
  - name: weir
    rules:
      - alert: WeirStalled
        expr: |
          max by (consumer) (weir_backlog_messages or weir_held_messages) > 0
          and on (consumer) sum by (consumer) (
            increase(weir_acked_messages_total[5m]) + increase(weir_skipped_messages_total[5m])
          ) == 0
          unless on (consumer) weir_paused == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.consumer }} has a backlog, and finishes nothing"
          description: The live page names the cause, and the command that mends it.

      - alert: WeirFallingBehind
        expr: |
          max by (consumer) (weir_oldest_message_age_seconds) > 900
          unless on (consumer) weir_paused == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.consumer }} is {{ $value | humanizeDuration }} behind"
          description: If weir_saturation is near 1, add replicas. Otherwise see what holds it back.

      - alert: WeirNotReady
        expr: max by (consumer) (weir_ready) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.consumer }} cannot reach its source or its store"
          description: The log has the error.

      - alert: WeirGone
        expr: |
          max by (consumer) (max_over_time(weir_ready[1h]))
          unless on (consumer) weir_ready
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No process of {{ $labels.consumer }} is being scraped"
          description: Without one, the other alerts cannot fire. This one ends after an hour.

      - alert: WeirReceiverFailing
        expr: |
          sum by (consumer) (rate(weir_failed_attempts_total[5m]))
          > sum by (consumer) (rate(weir_acked_messages_total[5m])) / 4
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over a fifth of the attempts of {{ $labels.consumer }} fail"
          description: The log quotes the receiver's answers.

      - alert: WeirDeadLetters
        expr: max by (consumer) (weir_dead_letters) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.consumer }} has {{ $value }} dead letters"
          description: Run `weir dead summary`, mend the cause, and run `weir dead retry`.

      - alert: WeirWaitingGrows
        expr: |
          max by (consumer) (weir_waiting_messages)
          - max by (consumer) (weir_waiting_messages offset 30m) > 1000
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "More and more messages of {{ $labels.consumer }} wait in the store"
          description: Run `weir waiting list` to see their keys and errors.

      - alert: WeirLeftPaused
        expr: max by (consumer) (weir_paused) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.consumer }} has been paused for an hour"
          description: Run `weir resume`.
