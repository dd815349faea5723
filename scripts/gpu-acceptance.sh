#!/usr/bin/env bash
# Usage: scripts/gpu-acceptance.sh [--simulated] [--only CHECK]... [--json FILE] [--no-build]
#        scripts/gpu-acceptance.sh --pack FILE [--no-build]
# Runs the checks that only hardware can settle, on an idle GPU (docs/gpu-acceptance.md).
# Exits with 0 if none failed, 1 if one did, and 77 if there is no GPU.
#   --simulated    test the checks themselves, on the simulated driver
#   --only CHECK   run one module of tests/gpu/checks/
#   --json FILE    write the results there too
#   --pack FILE    write a .tar.gz of these checks and the built product, for an offline machine
#   --no-build     use the build as it is
# PYTHON names the interpreter that has PyTorch; the default is python3.
set -euo pipefail
source "$(dirname "$0")/lib/install.sh"
source "$ROOT/scripts/lib/build.sh"
source "$ROOT/scripts/lib/pack.sh"

rebuild=true
simulated=false
bundle=
options=()
while (($#)); do
  case $1 in
    --pack | --only | --json)
      [[ -n ${2:-} ]] || die "$1 needs a value; see --help"
      if [[ $1 == --pack ]]; then bundle=$2; else options+=("$1" "$2"); fi
      shift
      ;;
    --simulated) simulated=true options+=(--simulated) ;;
    --no-build) rebuild=false ;;
    -h | --help) usage && exit ;;
    *) die "unknown option $1; see --help" ;;
  esac
  shift
done
if [[ -f $ROOT/build/packed ]]; then rebuild=false BUILD=$ROOT/build; fi

if [[ $bundle ]]; then
  if $rebuild; then build_product_and_simulator; fi
  pack "$bundle"
  exit
fi

runner=(env "PYTHONPATH=$ROOT/tests/simulator${PYTHONPATH:+:$PYTHONPATH}" "${PYTHON:-python3}"
  "$ROOT/tests/gpu/acceptance.py" --build "$BUILD")
if $rebuild; then
  $simulated || "${runner[@]}" --probe
  build_product_and_simulator
fi
exec "${runner[@]}" "${options[@]}"
