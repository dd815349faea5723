#!/usr/bin/env bash
# Usage: scripts/gpu-acceptance.sh [--simulated] [--only CHECK[:CASE]]... [--out DIR] [--json FILE]
#                                  [--seconds N] [--no-build]
#        scripts/gpu-acceptance.sh --pack FILE | --compare RECORDING [--no-build]
# Runs the checks that only hardware can settle, on an idle GPU (docs/internals/gpu-acceptance.md).
# Exits with 0 if none failed, 1 if one did, and 77 if there is no GPU.
#   --simulated      test the checks themselves, on the simulated driver
#   --only CHECK     run one module of tests/gpu/checks/, or one of its cases
#   --out DIR        where results and logs go after each case; acceptance-results by default
#   --json FILE      write the results there too
#   --seconds N      how long the run may take; 540 by default
#   --pack FILE      write a .tar.gz of these checks and the built product, for an offline machine
#   --compare FILE   list how a run's recording.json differs from the simulator; 1 if it does
#   --no-build       use the build as it is
# PYTHON names the interpreter that has PyTorch; the default is python3.
set -euo pipefail
source "$(dirname "$0")/lib/install.sh"
source "$ROOT/scripts/lib/build.sh"
source "$ROOT/scripts/lib/pack.sh"

rebuild=true
simulated=false
bundle=
recording=
options=()
while (($#)); do
  case $1 in
    --pack | --compare | --only | --out | --json | --seconds)
      [[ -n ${2:-} ]] || die "$1 needs a value; see --help"
      case $1 in
        --pack) bundle=$2 ;;
        --compare) recording=$2 ;;
        *) options+=("$1" "$2") ;;
      esac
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

python=(env "PYTHONPATH=$ROOT/tests/simulator${PYTHONPATH:+:$PYTHONPATH}" "${PYTHON:-python3}")
if [[ $recording ]]; then
  if $rebuild; then build_product_and_simulator; fi
  exec "${python[@]}" "$ROOT/tests/gpu/compare.py" "$BUILD" "$recording"
fi

runner=("${python[@]}" "$ROOT/tests/gpu/acceptance.py" --build "$BUILD")
if $rebuild; then
  $simulated || "${runner[@]}" --probe
  build_product_and_simulator
fi
exec "${runner[@]}" "${options[@]}"
