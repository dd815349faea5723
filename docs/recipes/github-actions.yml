# Save as .github/workflows/gpu-leaks.yml. The runner needs a GPU, and cudaclean on its PATH.
name: GPU leaks
on: [push]
jobs:
  check:
    runs-on: [self-hosted, linux]
    steps:
      - uses: actions/checkout@v4
      - run: cudaclean check --junit gpu-leaks.xml --json-out gpu-leaks.json -- python train.py
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: gpu-leaks
          path: gpu-leaks.*
