#!/usr/bin/env bash
# Usage: scripts/test.sh [--torch] [--frameworks] [--packages] [--aarch64] [--bare] [--pythons]
#                        [--viewers] [pytest arguments]
# Installs what is missing, builds, and runs the unit tests and the scenarios. Needs no GPU.
#   --torch        also run the tests that need PyTorch's CUDA build (a download of about 4 GB)
#   --frameworks   as --torch, and torch.compile, JAX, TensorFlow, CuPy and CUDA 12 (5 GB more)
#   --packages     as --torch, and build the release, and test each way to install
#   --aarch64      also cross-build the shim, and test it under qemu-user
#   --bare         as --packages, and install from source with only a compiler at hand
#   --pythons      also stress the search for keepers with PyTorch on Python 3.8 and 3.15 (8 GB)
#   --viewers      as --torch, and open exports in PyTorch's viewer and in pprof (on Debian only)
# Example: scripts/test.sh -k fork -x
set -euo pipefail
source "$(dirname "$0")/lib/install.sh"
source "$ROOT/scripts/lib/build.sh"

torch=false frameworks=false packages=false aarch64=false bare=false pythons=false viewers=false
pytest_arguments=()
for argument in "$@"; do
  case $argument in
    --torch) torch=true ;;
    --frameworks) torch=true frameworks=true ;;
    --packages) torch=true packages=true ;;
    --aarch64) aarch64=true ;;
    --bare) torch=true packages=true bare=true ;;
    --pythons) pythons=true ;;
    --viewers) torch=true viewers=true ;;
    -h | --help) usage && exit ;;
    *) pytest_arguments+=("$argument") ;;
  esac
done

need_apt build test-build test sandbox
need_python test
need_wheels cudart
need_conda driver cuda-compat-impl=595.45.04
need_conda apptainer apptainer=1.4.5
for version in 3.{8..15}; do need_conda "python$version" "python=$version"; done
for minor in 13 14; do need_conda "python3.${minor}t" "python-freethreading=3.$minor"; done
export CUDACLEAN_TEST_PYTHONS=$CACHE/conda
export CUDACLEAN_TEST_BUILD=$BUILD
export CUDACLEAN_TEST_CUDART=$CACHE/wheels/cudart/nvidia/cu13
export CUDACLEAN_TEST_REAL_DRIVER=$CACHE/conda/driver/cuda-compat
if $torch; then
  need_torch
  need_launchers
  export CUDACLEAN_TEST_TORCH_PYTHON=$TORCH_VENV/bin/python
fi
if $frameworks; then
  need_frameworks
  export CUDACLEAN_TEST_FRAMEWORKS_PYTHON=$FRAMEWORKS_VENV/bin/python
fi
if $viewers; then
  need_viewers
  export CUDACLEAN_TEST_VIEWERS=$CACHE/viewers
fi
if $pythons; then
  for version in 3.8 3.15; do need_torch_on "$version"; done
fi

configure -DBUILD_TESTING=ON
build all
if $packages; then
  need_apt packages
  rm -rf "$BUILD/dist"
  "$ROOT/scripts/package.sh" "$BUILD/dist"
fi
if $aarch64; then "$ROOT/scripts/cross-build.sh"; fi

wanted=""
$frameworks || wanted+=" and not frameworks"
$packages || wanted+=" and not packages"
$aarch64 || wanted+=" and not aarch64"
$bare || wanted+=" and not bare"
$pythons || wanted+=" and not pythons"
$viewers || wanted+=" and not viewers"
((EUID == 0)) || wanted+=" and not root"

say "Unit tests"
ctest --test-dir "$BUILD" --output-on-failure --no-tests=error --parallel "$(nproc)"

say "Scenarios"
# Scenarios spend much of their time waiting, so there are more workers than cores.
workers=$(($(nproc) + 2))
cd "$ROOT"
"$VENV/bin/python" -m pytest -n "$((workers < 8 ? workers : 8))" --dist worksteal \
  -m "${wanted# and }" "${pytest_arguments[@]}"
if ((EUID != 0 && ${#pytest_arguments[@]} == 0)); then
  say "Scenarios that need root"
  sudo env "CUDACLEAN_TEST_BUILD=$BUILD" "$VENV/bin/python" -B -m pytest -p no:cacheprovider -m root
fi
