#!/usr/bin/env bash
# Usage: scripts/host-suites.sh [--no-build] [SUITE]...
# Runs CPython's own tests of signals, processes, threads and ctypes without and with the shim,
# with CUDA up on the simulated driver in each Python. Exits with 1 if a test's result differs.
#   SUITE        only this one, such as test_signal
#   --no-build   use the build as it is
set -euo pipefail
source "$(dirname "$0")/lib/install.sh"
source "$ROOT/scripts/lib/build.sh"

rebuild=true
suites=()
for argument in "$@"; do
  case $argument in
    --no-build) rebuild=false ;;
    -h | --help) usage && exit ;;
    *) suites+=("$argument") ;;
  esac
done

if $rebuild; then
  need_apt build test-build
  configure -DBUILD_TESTING=ON
  build cudaclean_shim cudaclean simulator libcuda_up
fi
need_apt hosts

# The suites' network resource stays off; their own servers need only loopback.
private=(unshare --net)
((EUID == 0)) || private+=(--map-current-user --keep-caps)
private+=(sh -c 'ip link set lo up && exec "$@"' sh)
if ! "${private[@]}" true 2>/dev/null; then
  say "No private network namespace can be made here; running without one"
  private=()
fi

export CUDACLEAN_TEST_BUILD=$BUILD PYTHONPATH=$ROOT/tests/scenarios:$ROOT/tests/simulator
exec "${private[@]}" /usr/bin/python3 "$ROOT/tests/hosts/cpython_suites.py" \
  --logs "$BUILD/host-suites" "${suites[@]}"
