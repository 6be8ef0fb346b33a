groups:
  - name: gpuacct
    rules:
      - alert: GpuHardwareFault
        expr: gpuacct_card_faults > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.uuid }} on {{ $labels.node }} has had a hardware fault"
          description: "Drain the node and test the card. See `gpuacct fleet --by card -N {{ $labels.node }}`."

      - alert: GpuHotCard
        expr: gpuacct_card_hot == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.uuid }} on {{ $labels.node }} runs hot"
          description: "It has come within 3 C of its slowdown, or has been slowed by heat. Check its cooling."

      # A node that has been silent for a week is taken to have been removed.
      - alert: GpuacctSilentNode
        expr: 300 < (time() - gpuacct_node_last_contact_timestamp_seconds) < 7 * 86400
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The sampler on {{ $labels.node }} is silent"
          description: "Run `gpuacct doctor` there."

      - alert: GpuacctRecordsStuck
        expr: gpuacct_node_spooled_records > 0 or gpuacct_node_rejected_records > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "Records on {{ $labels.node }} do not reach the database"
          description: "Run `gpuacct doctor` there."
