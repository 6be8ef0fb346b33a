groups:
  - name: gpuacct
    rules:
      - alert: GpuHardwareFault
        expr: gpuacct_card_unrepaired == 1
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.uuid }} on {{ $labels.node }} has a hardware fault"
          description: "Drain the node. `gpuacct doctor --local` there gives the cause, and says how to clear it."

      - alert: GpuHotCard
        expr: >-
          gpuacct_card_hot == 1
          or gpuacct_card_temperature_celsius >= gpuacct_card_slowdown_temperature_celsius - 3
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.uuid }} on {{ $labels.node }} runs hot"
          description: "It has come within 3 C of its slowdown, or has been slowed by heat. Check its cooling."

      - alert: GpuPowerBrake
        expr: gpuacct_card_throttled{reason="power_brake"} == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.uuid }} on {{ $labels.node }} is held back by its power supply"
          description: "Check the node's power supplies and cables."

      - alert: GpuHeldOutsideJobs
        expr: gpuacct_card_outside_processes > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "A process that belongs to no job holds {{ $labels.uuid }} on {{ $labels.node }}"
          description: "`gpuacct doctor --local` there names it."

      # A node that has been silent for a week is taken to have been removed.
      - alert: GpuacctSilentNode
        expr: >-
          300 < (time() - gpuacct_node_last_contact_timestamp_seconds) < 7 * 86400
          unless on (cluster, node) gpuacct_node_state{state="powered-down"} == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The sampler on {{ $labels.node }} is silent"
          description: "Run `gpuacct doctor` there."

      - alert: GpuacctRecordsStuck
        expr: >-
          (gpuacct_node_spooled_records > 0 or gpuacct_node_rejected_records > 0)
          unless on (cluster, node) gpuacct_node_state{state="powered-down"} == 1
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "Records on {{ $labels.node }} do not reach the database"
          description: "Run `gpuacct doctor` there."
