# For `promtool test rules`.
rule_files:
  - ../packaging/prometheus/gpuacct-alerts.yml
tests:
  - interval: 1m
    input_series:
      - { series: 'gpuacct_card_faults{node="n1"}', values: "0x9 1x20" }
      - { series: 'gpuacct_card_hot{node="n2"}', values: "0x4 1x25" }
      - { series: 'gpuacct_node_last_contact_timestamp_seconds{node="n3"}', values: "0+60x5 300x25" }
      - { series: 'gpuacct_node_last_contact_timestamp_seconds{node="n4"}', values: "0+60x30" }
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
