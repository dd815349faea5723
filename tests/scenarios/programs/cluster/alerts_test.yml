# For `promtool test rules`.
rule_files: [../../../../tools/cluster/prometheus-alerts.yml]
tests:
  - interval: 1m
    input_series:
      - series: cudaclean_gpu_abandoned_bytes{instance="a", gpu="0"}
        values: 1073741824x7 0x5
      - series: cudaclean_gpu_abandoned_bytes{instance="a", gpu="1"} # ends by itself
        values: 0 0 0 5 5 5 5 0x5
      - series: cudaclean_findings{instance="a", kind="unkillable"}
        values: 1x12
      - series: cudaclean_findings{instance="a", kind="stray-context"}
        values: 1x12
      - series: cudaclean_up{instance="b", source="nvml"}
        values: 0x12
      - series: cudaclean_up{instance="b", source="ledgers"}
        values: 0x12
      - series: cudaclean_up{instance="a", source="nvml"}
        values: 1x12
    alert_rule_test:
      - {eval_time: 4m, alertname: GpuMemoryAbandoned}
      - eval_time: 6m
        alertname: GpuMemoryAbandoned
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, gpu: "0"}
            exp_annotations:
              summary: "Abandoned processes hold 1GiB on GPU 0 of a. To end them: cudaclean reap --yes"
      - {eval_time: 9m, alertname: GpuMemoryAbandoned}
      - eval_time: 11m
        alertname: GpuHolderStuck
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, kind: unkillable}
            exp_annotations:
              summary: "A GPU holder on a is unkillable. Run: cudaclean doctor"
      - eval_time: 11m
        alertname: CudacleanCannotSee
        exp_alerts:
          - exp_labels: {severity: warning, instance: b, source: nvml}
            exp_annotations:
              summary: "Abandoned memory on b would go unnoticed. Run: cudaclean doctor"
