#!/usr/bin/env bash
# Usage: scripts/bench.sh [NAME]...
# Installs what is missing, builds, and runs the named benchmarks of tests/bench/goals, or all.
# Example: scripts/bench.sh inspector
set -euo pipefail
source "$(dirname "$0")/lib/install.sh"
source "$ROOT/scripts/lib/build.sh"

case ${1:-} in -h | --help) usage && exit ;; esac

need_apt build test-build bench
need_python test
need_python bench
if [[ $# == 0 || " $* " =~ \ (comparison|keepers|pytorch|tensors)\  ]]; then
  need_torch
  export CUDACLEAN_TEST_TORCH_PYTHON=$TORCH_VENV/bin/python
fi
configure -DBUILD_TESTING=ON
build all
# Some times are compared with those of release 0.1.
if [[ $# == 0 || " $* " =~ \ (allocation|tensors)\  ]]; then
  released=$BUILD/released
  mkdir -p "$released"
  git -C "$ROOT" archive 0af8df2 | tar -x -C "$released"
  ROOT=$released BUILD=$released/build configure -DBUILD_TESTING=OFF
  ROOT=$released BUILD=$released/build build cudaclean cudaclean_shim
fi

export CUDACLEAN_TEST_BUILD=$BUILD PYTHONPATH=$ROOT/tests/scenarios:$ROOT/tests/simulator
"$VENV/bin/python" "$ROOT/tests/bench/run.py" "$@"
