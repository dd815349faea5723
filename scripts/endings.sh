#!/usr/bin/env bash
# Usage: scripts/endings.sh [--tool none|tini|timeout|cudaclean]... [--results FILE] [--no-build]
#        scripts/endings.sh --saves [--no-build]
# Ends PyTorch jobs and real launchers by signals on the simulated driver, and prints when their
# memory came back (docs/internals/endings.md). Downloads about 4 GB.
# Exits with 1 if it stayed under cudaclean, or if cudaclean cost a checkpoint.
#   --tool NAME      only this tool's columns
#   --results FILE   keep the results there as JSON, and measure only what it lacks
#   --saves          instead, end jobs that save on a signal, and compare their checkpoints
#   --no-build       use the build as it is
set -euo pipefail
source "$(dirname "$0")/lib/install.sh"
source "$ROOT/scripts/lib/build.sh"

rebuild=true table=endings
options=()
for argument in "$@"; do
  case $argument in
    --no-build) rebuild=false ;;
    --saves) table=saves ;;
    -h | --help) usage && exit ;;
    *) options+=("$argument") ;;
  esac
done

if $rebuild; then build_product_and_simulator; fi
need_torch
need_launchers
need_apt endings

export CUDACLEAN_TEST_BUILD=$BUILD CUDACLEAN_TEST_PYTHONS=$CACHE/conda
export PYTHONPATH=$ROOT/tests/scenarios:$ROOT/tests/simulator
python=$TORCH_VENV/bin/python
exec "$python" "$ROOT/tests/bench/$table.py" --python "$python" "${options[@]}"
