# For `promtool test rules`.
rule_files:
  - ../packaging/prometheus/gpuacct-alerts.yml
tests:
  - interval: 1m
    input_series:
      - { series: 'gpuacct_card_unrepaired{node="n1"}', values: "0x9 1x20" }
      - { series: 'gpuacct_card_hot{node="n2"}', values: "0x4 1x25" }
      - { series: 'gpuacct_node_last_contact_timestamp_seconds{node="n3"}', values: "0+60x5 300x25" }
      - { series: 'gpuacct_node_last_contact_timestamp_seconds{node="n4"}', values: "0+60x30" }
      - { series: 'gpuacct_card_temperature_celsius{node="n5"}', values: "40x4 87x40" }
      - { series: 'gpuacct_card_slowdown_temperature_celsius{node="n5"}', values: "89x45" }
      - { series: 'gpuacct_card_throttled{node="n6", reason="power_brake"}', values: "1x45" }
      - { series: 'gpuacct_card_throttled{node="n4", reason="power_cap"}', values: "1x45" }
      - { series: 'gpuacct_card_outside_processes{node="n6"}', values: "1x45" }
      # Both have stopped with records in their spool, but Slurm has powered n7 down.
      - { series: 'gpuacct_node_spooled_records{node="n3"}', values: "2x45" }
      - { series: 'gpuacct_node_state{node="n3", state="powered-down"}', values: "0x45" }
      - { series: 'gpuacct_node_last_contact_timestamp_seconds{node="n7"}', values: "0x45" }
      - { series: 'gpuacct_node_spooled_records{node="n7"}', values: "2x45" }
      - { series: 'gpuacct_node_state{node="n7", state="powered-down"}', values: "1x45" }
    promql_expr_test:
      - expr: count by (alertname, node) (ALERTS{alertstate="firing"})
        eval_time: 8m
        exp_samples: []
      - expr: count by (alertname, node) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="GpuHardwareFault", node="n1"}', value: 1 }
          - { labels: '{alertname="GpuHotCard", node="n2"}', value: 1 }
          - { labels: '{alertname="GpuacctSilentNode", node="n3"}', value: 1 }
          - { labels: '{alertname="GpuHotCard", node="n5"}', value: 1 }
          - { labels: '{alertname="GpuPowerBrake", node="n6"}', value: 1 }
      - expr: count by (alertname, node) (ALERTS{alertstate="firing", alertname=~".*Stuck|.*Outside.*"})
        eval_time: 35m
        exp_samples:
          - { labels: '{alertname="GpuacctRecordsStuck", node="n3"}', value: 1 }
          - { labels: '{alertname="GpuHeldOutsideJobs", node="n6"}', value: 1 }
