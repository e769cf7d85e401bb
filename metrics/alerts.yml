# Alert rules for Prometheus. docs/runbook.md says what to do about each.
# They take each scrape job to be one pool, and raise one alert for all its clients.
groups:
  - name: twinring
    rules:
      - alert: TwinringNodeDown
        expr: sum by (job, node) (twinring_node_state{state="down"}) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} does not answer {{ $value }} of its clients. Run: twinring doctor"

      # A node that comes and goes is seldom down at a scrape, but it misses writes.
      - alert: TwinringNodeFlapping
        expr: >-
          sum by (job, node) (rate(twinring_node_missed_writes_total[5m])) > 0
          unless sum by (job, node) (min_over_time(twinring_node_state{state="down"}[1m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} answers but keeps missing writes. Run: twinring doctor"

      # Most of a node's clients agree that it is slow, or one of them has a standing queue for it.
      - alert: TwinringNodeSlow
        expr: >-
          avg by (job, node) (avg_over_time(twinring_node_slow[5m])) > 0.5
          or max by (job, node) (min_over_time(twinring_node_queued_calls[5m])) > 100
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} answers slowly, and delays the calls that need it. Run: twinring stats"

      - alert: TwinringNodeDegraded
        expr: sum by (job, node) (twinring_node_degraded) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} fails for some keys. Run: twinring doctor"

      # A sweep ends these states, at about a million keys in seven minutes.
      - alert: TwinringNodeOverflowed
        expr: sum by (job, node) (twinring_node_state{state=~"overflowed|suspect"}) > 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} is not believed, and no sweep has ended that. Run: twinring wait"

      - alert: TwinringRefillStuck
        expr: sum by (job, node) (twinring_node_state{state="warming"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} has not been refilled for an hour. Run: twinring wait"

      - alert: TwinringRepairStuck
        expr: sum by (job, node) (twinring_node_state{state="repairing"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} has been under repair for 10 minutes. Run: twinring stats --watch"

      - alert: TwinringCallsFailing
        expr: >-
          (sum by (job) (rate(twinring_read_failures_total[5m])) + sum by (job) (rate(twinring_write_failures_total[5m])))
          /
          (sum by (job) (rate(twinring_hits_total[5m])) + sum by (job) (rate(twinring_misses_total[5m]))
          + sum by (job) (rate(twinring_read_failures_total[5m])) + sum by (job) (rate(twinring_writes_total[5m])))
          > 0.01
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of cache calls fail. Run: twinring doctor"

      - alert: TwinringServingStale
        expr: >-
          sum by (job, policy) (rate(twinring_stale_hits_total[5m]))
          / sum by (job, policy) (rate(twinring_hits_total[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the values of policy {{ $labels.policy }} are stale. Check the rings and the origin."
