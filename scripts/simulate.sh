#!/usr/bin/env bash
# Usage: scripts/simulate.sh [--gpus 80G,80G] [--dir DIR] [--frameworks] [--no-build] -- CMD...
# Runs CMD on simulated GPUs, which hold memory and compute nothing (docs/internals/simulator.md).
# On its PATH are cudaclean's commands, and a python with PyTorch, torchvision, transformers and
# Lightning (a download of about 4 GB). The shim is not preloaded.
#   --gpus SIZES   one size for each GPU; two of 80 GiB by default
#   --dir DIR      keeps the GPUs and the ledgers; commands with the same DIR share them
#   --frameworks   a python with JAX, TensorFlow, CuPy and PyTorch for CUDA 12 instead
#   --no-build     use the build as it is
# Example: scripts/simulate.sh -- cudaclean check -- python train.py
set -euo pipefail
source "$(dirname "$0")/lib/install.sh"
source "$ROOT/scripts/lib/build.sh"

rebuild=true
need_python=need_torch
venv=$TORCH_VENV
dir=
gpus=()
while (($#)); do
  case $1 in
    --gpus=* | --dir=*) set -- "${1%%=*}" "${1#*=}" "${@:2}" && continue ;;
    --gpus | --dir)
      [[ -n ${2:-} && $2 != -- ]] || die "$1 needs a value; see --help"
      if [[ $1 == --dir ]]; then dir=$2; else gpus=("--gpus=$2"); fi
      shift
      ;;
    --frameworks) need_python=need_frameworks venv=$FRAMEWORKS_VENV ;;
    --no-build) rebuild=false ;;
    -h | --help) usage && exit ;;
    --) shift && break ;;
    -*) die "unknown option $1; see --help" ;;
    *) break ;;
  esac
  shift
done
(($#)) || die "no command was given; see --help"

if [[ -z $dir ]]; then
  dir=$(mktemp -d -t cudaclean-simulated-XXXXXX)
  say "Simulated GPUs. To look at them from another command: --dir $dir"
fi
mkdir -p -- "$dir" || die "cannot use --dir $dir"
dir=$(realpath -- "$dir")

# Standard input and output are the command's alone.
need_apt build simulate </dev/null >&2
exports=$(locked python3 "$ROOT/tests/simulator/cudasim.py" env "$BUILD" "$dir/dev" "${gpus[@]}")
if $rebuild; then locked build_product_and_simulator </dev/null >&2; fi
"$need_python" </dev/null >&2

eval "$exports"
export CUDACLEAN_DIR=$dir/ledgers CUDACLEAN_HISTORY=$dir/history CUDACLEAN_DEVICE_DIR=$dir/dev
export PATH=$BUILD/bin:$venv/bin:$PATH
export PYTHONPATH=$PYTHONPATH:$ROOT/tools/python
exec -- "$@"
