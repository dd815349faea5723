#!/usr/bin/env bash
# Usage: scripts/lint.sh [format|tidy|python|shell|layout]...
# Runs the named linters, or all of them, and exits with 1 if any has a finding.
set -euo pipefail
source "$(dirname "$0")/lib/install.sh"
source "$ROOT/scripts/lib/build.sh"
cd "$ROOT"

# sources PATTERN...: the files that git knows of or would add, each ended by a zero byte.
sources() {
  git ls-files -z --cached --others --exclude-standard -- "$@" |
    while IFS= read -rd '' file; do
      if [[ -f $file ]]; then printf '%s\0' "$file"; fi
    done
}

lint_format() {
  sources '*.c' '*.cpp' '*.cu' '*.h' | xargs -0 "$VENV/bin/clang-format" --dry-run --Werror
}

# Each translation unit once, even if several targets compile it.
lint_tidy() {
  "$VENV/bin/python" -c 'import json, sys
print(*sorted({unit["file"] for unit in json.load(sys.stdin)}), sep="\n")' \
    <"$BUILD/compile_commands.json" |
    xargs -d '\n' -n 1 -P "$(nproc)" "$VENV/bin/clang-tidy" --quiet -p "$BUILD" \
      --config-file=.clang-tidy --extra-arg=-w
}

lint_python() {
  local status=0
  "$VENV/bin/ruff" check --quiet . || status=1
  "$VENV/bin/ruff" format --quiet --check . || status=1
  # In two runs, as both have a train.py.
  sources '*.py' ':!tests/' ':!docs/' | xargs -0 "$VENV/bin/mypy" --no-error-summary || status=1
  sources 'docs/*.py' | xargs -0 "$VENV/bin/mypy" --no-error-summary || status=1
  return "$status"
}

lint_shell() { sources '*.sh' .ci/run scripts/debian | xargs -0 shellcheck; }

lint_layout() { "$VENV/bin/python" scripts/check_layout.py; }

linters=("$@")
(($#)) || linters=(format python shell layout tidy)
for linter in "${linters[@]}"; do
  case $linter in
    format | python | shell | layout | tidy) ;;
    -h | --help) usage && exit ;;
    *) die "unknown linter $linter; see --help" ;;
  esac
done

need_apt build test-build lint
need_python test # mypy reads the types of what the code imports
need_python lint
if [[ ${linters[*]} == *tidy* ]]; then configure -DBUILD_TESTING=ON; fi

failed=()
for linter in "${linters[@]}"; do
  started=$SECONDS
  "lint_$linter" || failed+=("$linter")
  say "$linter took $((SECONDS - started)) s"
done
if ((${#failed[@]})); then
  say "Findings from: ${failed[*]}"
  exit 1
fi
