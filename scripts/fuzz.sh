#!/usr/bin/env bash
# Usage: scripts/fuzz.sh [RUNS]
# Fuzzes each parser with libFuzzer, under ASan and UBSan, from a fixed seed. RUNS is 50000 inputs
# for each by default. A failing input is saved in the build folder.
# Example: scripts/fuzz.sh 2000000
set -euo pipefail
source "$(dirname "$0")/lib/install.sh"
source "$ROOT/scripts/lib/build.sh"

case ${1:-} in -h | --help) usage && exit ;; esac
runs=${1:-50000}

need_apt build test-build fuzz
BUILD=$BUILD/fuzz
configure -DBUILD_TESTING=ON -DCMAKE_C_COMPILER=clang -DCMAKE_CXX_COMPILER=clang++
build fuzz

corpus=$BUILD/corpus
rm -rf "$corpus"
mkdir -p "$corpus"/{ledger,tensors,history,proc,launch,suppressions,baseline,units}
cp --backup=numbered "$ROOT"/tests/compatibility/*/*.ledger "$corpus/ledger"
cp --backup=numbered "$ROOT"/tests/compatibility/*/{,ledgers/}*.tensors "$corpus/tensors"
cat "$ROOT"/tests/compatibility/history-1/[0-9]*.json >"$corpus/history/job"
cp --backup=numbered "$ROOT"/tests/compatibility/*/*.json "$corpus/baseline"
cp --backup=numbered "$ROOT"/tests/compatibility/*/*.supp "$corpus/suppressions"
for file in stat cgroup maps; do head -n 1 "/proc/self/$file" >"$corpus/proc/$file"; done
echo 0::/slurm/job_7/step_0 >"$corpus/proc/slurm"
printf '%s\n' python -m accelerate.commands.launch LOCAL_RANK=1 \
  CUDACLEAN_LAUNCHER=7:99:3:2048:1:0:5:0:0:0: >"$corpus/launch/rank"
for text in 1.5GiB '4 gb' 500ms 1h30m 01:30:00 1-12; do echo "$text" >"$corpus/units/$text"; done

for folder in "$corpus"/*; do
  say "Fuzzing ${folder##*/}"
  case $folder in
    */ledger) longest=32768 ;;
    */tensors) longest=49152 ;;
    */history) longest=2048 ;;
    *) longest=512 ;;
  esac
  FUZZ_PARSER=${folder##*/} "$BUILD/bin/fuzz" -seed=1 -runs="$runs" -timeout=10 -malloc_limit_mb=256 \
    -max_len="$longest" -verbosity=0 -artifact_prefix="$BUILD/" "$folder" 2>"$BUILD/log" || die "$(<"$BUILD/log")"
done
say "No parser failed in $runs inputs each"
