#!/usr/bin/env bash
# Usage: scripts/demo.sh [--torch] [--simulated] [--no-build]
# Kills a training job that has forked data workers, without and then with cudaclean.
# Uses a GPU if there is one, taking 60% of its free memory, and else the simulated driver.
#   --torch       resnet18 under DataParallel, with DataLoader workers (a download of about 4 GB)
#   --simulated   use the simulated driver even if there is a GPU
#   --no-build    use the build as it is
set -euo pipefail
source "$(dirname "$0")/lib/install.sh"
source "$ROOT/scripts/lib/build.sh"

torch=false
rebuild=true
options=()
for argument in "$@"; do
  case $argument in
    --torch) torch=true options+=(--torch) ;;
    --simulated) options+=(--simulated) ;;
    --no-build) rebuild=false ;;
    -h | --help) usage && exit ;;
    *) die "unknown option $argument; see --help" ;;
  esac
done

if $rebuild; then build_product_and_simulator; fi
if $torch; then
  need_torch
  python=$TORCH_VENV/bin/python
else
  need_python demo
  python=$VENV/bin/python
fi

export PYTHONPATH=$ROOT/tests/gpu:$ROOT/tests/simulator
exec "$python" -u "$ROOT/scripts/demo/demo.py" --build "$BUILD" "${options[@]}"
