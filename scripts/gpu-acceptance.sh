#!/usr/bin/env bash
# Usage: scripts/gpu-acceptance.sh [--simulated] [--part NAME... | --only CHECK[:CASE]...]
#                                  [--out DIR] [--json FILE] [--seconds N] [--case-seconds N]
#                                  [--no-build]
#        scripts/gpu-acceptance.sh --pack FILE | --compare FILE [--no-build]
# Runs the checks that only hardware can settle, on an idle GPU (docs/internals/gpu-acceptance.md).
# Exits with 0 if none failed, 1 if one did, 3 if time ran out, and 77 if there is no GPU.
#   --simulated        test the checks themselves, on the simulated driver
#   --part NAME        run one part: questions, cleanup, leaks or training. The default is all,
#                      in that order, which has the most important first
#   --only CHECK       run one module of tests/gpu/checks/, or one of its cases
#   --out DIR          where each part leaves NAME.tar.gz; acceptance-results by default
#   --json FILE        write the results there too
#   --seconds N        how long each part may take; 400 by default
#   --case-seconds N   when a case counts as hung; 180 by default, and 360 for a training program
#   --pack FILE        write a .tar.gz of these checks and the built product, for an offline machine
#   --compare FILE     list how the recording in questions.tar.gz differs from the simulator; 1 if
#                      it does
#   --no-build         use the build as it is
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
    --pack | --compare | --part | --only | --out | --json | --seconds | --case-seconds)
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
  need_apt pack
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
