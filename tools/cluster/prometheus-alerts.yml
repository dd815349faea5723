# Alert rules for the metrics of `cudaclean metrics`. Name this file under rule_files.
groups:
  - name: cudaclean
    rules:
      - alert: GpuMemoryAbandoned
        expr: cudaclean_gpu_abandoned_bytes > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            Abandoned processes hold {{ $value | humanize1024 }}B on GPU {{ $labels.gpu }} of
            {{ $labels.instance }}. To end them: cudaclean reap --yes

      - alert: GpuHolderStuck
        expr: cudaclean_findings{kind=~"unkillable|stuck-exiting|stuck-releasing"} > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            A GPU holder on {{ $labels.instance }} is {{ $labels.kind }}. Run: cudaclean doctor

      # Not for ledgers: any user can damage one, and holders are found without them.
      - alert: CudacleanCannotSee
        expr: cudaclean_up{source!="ledgers"} == 0 or cudaclean_gpu_up == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            Abandoned memory on {{ $labels.instance }} would go unnoticed. Run: cudaclean doctor
