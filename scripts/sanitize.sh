#!/usr/bin/env bash
# Usage: scripts/sanitize.sh [address,undefined|thread]...
# Builds the tools and the shim with those sanitizers, or with each in turn, and runs their tests.
# Example: scripts/sanitize.sh thread
set -euo pipefail
source "$(dirname "$0")/lib/install.sh"
source "$ROOT/scripts/lib/build.sh"

case ${1:-} in -h | --help) usage && exit ;; esac
(($#)) || set -- address,undefined thread

need_apt build test-build test
need_python test
configure -DBUILD_TESTING=ON
build all
plain=$BUILD
cd "$ROOT"

# with_sanitized PART RUNTIME PYTEST_ARGUMENT...: the plain build, but for its bin or lib folder.
with_sanitized() {
  local part=$1 runtime=$2 mixed=$BUILD/with-$1
  shift 2
  rm -rf "$mixed"
  mkdir "$mixed"
  ln -s "$plain"/{tests,simulator} "$mixed"
  cp -a "$plain"/{bin,lib} "$mixed"
  cp -a "$BUILD/$part" "$mixed"
  CUDACLEAN_TEST_BUILD=$mixed LAB_SANITIZED=$runtime "$VENV/bin/python" -m pytest -q -n 2 "$@"
}

for sanitizers; do
  BUILD=$plain/sanitize-${sanitizers%,*}
  configure -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS="-g1 -fsanitize=$sanitizers"
  build cudaclean cudaclean_shim unit_tests
  reports=$BUILD/reports
  rm -rf "$reports"
  mkdir "$reports"
  export {ASAN,UBSAN,TSAN}_OPTIONS="log_path=$reports/report:handle_segv=0" # some tests crash the driver

  "$BUILD/tests/unit_tests" --gtest_brief=1 --gtest_filter='-ProcessHandle.*'
  # The sanitizers themselves need /proc, and room for their log. TSan cannot follow the metrics
  # server, which has threads and scans in a forked child.
  wanted='not without_proc and not replaced_only_when_whole'
  [[ $sanitizers != thread ]] || wanted+=' and not scrape and not dashboard'
  with_sanitized bin "" tests/scenarios/*/test_{inspect,holders,check,growth,untrusted,metrics,doctor}.py \
    tests/scenarios/*/test_{history,export,diff}.py \
    -k "$wanted"
  # The jobs are not built with the sanitizer, so it is preloaded, and their own leaks are not ours.
  # `check` does not preload it, and TSan allows no thread after a fork.
  runtime=$(c++ -print-file-name="lib${sanitizers:0:1}san.so")
  ASAN_OPTIONS+=:detect_leaks=0 with_sanitized lib "$runtime" tests/scenarios/*/test_{tracking,limit,pool_seam}.py \
    -k 'not and_check_ and not a_pass_says and not forked_child_leaves'

  if [[ -n $(ls "$reports") ]]; then die "$(cat "$reports"/*)"; fi
  say "No report from $sanitizers"
done
