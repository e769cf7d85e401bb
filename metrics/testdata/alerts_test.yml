rule_files: [../alerts.yml]
evaluation_interval: 1m

tests:
  - name: a dead node is one alert, and is not flapping
    interval: 1m
    input_series:
      - {series: 'twinring_node_state{job="a",instance="1",node="master-0",state="down"}', values: 0 1x30}
      - {series: 'twinring_node_state{job="a",instance="2",node="master-0",state="down"}', values: 0 1x30}
      - {series: 'twinring_node_missed_writes_total{job="a",instance="1",node="master-0"}', values: 0+100x30}
    alert_rule_test:
      - {eval_time: 1m, alertname: TwinringNodeDown}
      - {eval_time: 25m, alertname: TwinringNodeFlapping}
      - eval_time: 2m
        alertname: TwinringNodeDown
        exp_alerts:
          - exp_labels: {job: a, node: master-0, severity: warning}
            exp_annotations: {summary: "master-0 does not answer 2 of its clients. Run: twinring doctor"}

  - name: a node that keeps missing writes is flapping, and one that did once is not
    interval: 1m
    input_series:
      - {series: 'twinring_node_state{job="a",node="redis",state="down"}', values: 0x30}
      - {series: 'twinring_node_missed_writes_total{job="a",node="redis"}', values: 0+3x30}
      - {series: 'twinring_node_missed_writes_total{job="a",node="master-0"}', values: 0 500x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: TwinringNodeFlapping
        exp_alerts:
          - exp_labels: {job: a, node: redis, severity: warning}
            exp_annotations: {summary: "redis answers but keeps missing writes. Run: twinring doctor"}

  - name: an overflow, a refill and a repair alert only when they last
    interval: 1m
    input_series:
      - {series: 'twinring_node_state{job="a",node="backup-1",state="overflowed"}', values: 0 1x20}
      - {series: 'twinring_node_state{job="a",node="redis",state="suspect"}', values: 1x7 0x13}
      - {series: 'twinring_node_state{job="a",node="backup-0",state="warming"}', values: 1x70}
      - {series: 'twinring_node_state{job="a",node="master-0",state="repairing"}', values: 1x15}
      - {series: 'twinring_node_state{job="a",node="master-1",state="repairing"}', values: 1x5 0x10}
    alert_rule_test:
      - {eval_time: 7m, alertname: TwinringNodeOverflowed}
      - eval_time: 17m
        alertname: TwinringNodeOverflowed
        exp_alerts:
          - exp_labels: {job: a, node: backup-1, severity: critical}
            exp_annotations: {summary: "backup-1 is not believed, and no sweep has ended that. Run: twinring wait"}
      - {eval_time: 30m, alertname: TwinringRefillStuck}
      - eval_time: 61m
        alertname: TwinringRefillStuck
        exp_alerts:
          - exp_labels: {job: a, node: backup-0, severity: warning}
            exp_annotations: {summary: "backup-0 has not been refilled for an hour. Run: twinring wait"}
      - {eval_time: 5m, alertname: TwinringRepairStuck}
      - eval_time: 11m
        alertname: TwinringRepairStuck
        exp_alerts:
          - exp_labels: {job: a, node: master-0, severity: warning}
            exp_annotations: {summary: "master-0 has been under repair for 10 minutes. Run: twinring stats --watch"}

  - name: failures and stale values alert by their share, and not when idle
    interval: 1m
    input_series:
      - {series: 'twinring_hits_total{job="bad",policy="p",source="redis"}', values: 0+600x15}
      - {series: 'twinring_stale_hits_total{job="bad",policy="p",source="redis"}', values: 0+300x15}
      - {series: 'twinring_misses_total{job="bad",policy="p"}', values: 0+120x15}
      - {series: 'twinring_writes_total{job="bad",policy="p"}', values: 0+420x15}
      - {series: 'twinring_read_failures_total{job="bad",policy="p"}', values: 0+60x15}
      - {series: 'twinring_write_failures_total{job="bad",policy="p"}', values: 0+60x15}
      - {series: 'twinring_hits_total{job="good",policy="p",source="master"}', values: 0+60000x15}
      - {series: 'twinring_stale_hits_total{job="good",policy="p",source="redis"}', values: 0+300x15}
      - {series: 'twinring_misses_total{job="good",policy="p"}', values: 0x15}
      - {series: 'twinring_writes_total{job="good",policy="p"}', values: 0+420x15}
      - {series: 'twinring_read_failures_total{job="good",policy="p"}', values: 0+60x15}
      - {series: 'twinring_write_failures_total{job="good",policy="p"}', values: 0+60x15}
      - {series: 'twinring_hits_total{job="idle",policy="p",source="master"}', values: 0x15}
      - {series: 'twinring_stale_hits_total{job="idle",policy="p",source="master"}', values: 0x15}
    alert_rule_test:
      - eval_time: 10m
        alertname: TwinringCallsFailing
        exp_alerts:
          - exp_labels: {job: bad, severity: critical}
            exp_annotations: {summary: "10% of cache calls fail. Run: twinring doctor"}
      - eval_time: 10m
        alertname: TwinringServingStale
        exp_alerts:
          - exp_labels: {job: bad, policy: p, severity: warning}
            exp_annotations: {summary: "50% of the values of policy p are stale. Check the rings and the origin."}

  - name: a node is slow if most clients find it so, or one has a standing queue for it
    interval: 1m
    input_series:
      - {series: 'twinring_node_slow{job="a",instance="1",node="backup-0"}', values: 1x15}
      - {series: 'twinring_node_slow{job="a",instance="2",node="backup-0"}', values: 1x15}
      - {series: 'twinring_node_slow{job="a",instance="1",node="master-0"}', values: 1x15}
      - {series: 'twinring_node_slow{job="a",instance="2",node="master-0"}', values: 0x15}
      - {series: 'twinring_node_queued_calls{job="a",instance="1",node="redis"}', values: 500x15}
      - {series: 'twinring_node_queued_calls{job="a",instance="1",node="master-1"}', values: 0x5 900 0x9}
    alert_rule_test:
      - {eval_time: 4m, alertname: TwinringNodeSlow}
      - eval_time: 10m
        alertname: TwinringNodeSlow
        exp_alerts:
          - exp_labels: {job: a, node: backup-0, severity: warning}
            exp_annotations: {summary: "backup-0 answers slowly, and delays the calls that need it. Run: twinring stats"}
          - exp_labels: {job: a, node: redis, severity: warning}
            exp_annotations: {summary: "redis answers slowly, and delays the calls that need it. Run: twinring stats"}

  - name: a shard that stays down alerts
    interval: 1m
    input_series:
      - {series: 'twinring_node_degraded{job="a",node="redis"}', values: 0 1x5}
    alert_rule_test:
      - {eval_time: 2m, alertname: TwinringNodeDegraded}
      - eval_time: 3m
        alertname: TwinringNodeDegraded
        exp_alerts:
          - exp_labels: {job: a, node: redis, severity: warning}
            exp_annotations: {summary: "redis fails for some keys. Run: twinring doctor"}
