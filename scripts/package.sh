#!/usr/bin/env bash
# Usage: scripts/package.sh [FOLDER]
# Builds the release into FOLDER (default dist/): one wheel for Python 3.8 and newer, a relocatable
# tarball and a .deb. All three come from one compilation, and need only glibc 2.28.
set -euo pipefail
source "$(dirname "$0")/lib/install.sh"
source "$ROOT/scripts/lib/build.sh"

case ${1:-} in
  -h | --help) usage && exit ;;
  -*) die "unknown option $1; see --help" ;;
esac
out=$(realpath -m "${1:-$ROOT/dist}")
glibc=2.28
machine=$(uname -m)
platform=manylinux_${glibc/./_}_$machine
folder=$BUILD/release

need_apt build
need_python package
need_conda compiler "gxx_impl_linux-${machine/x86_/}=12" "sysroot_linux-${machine/x86_/}=$glibc"
export CC=$CACHE/conda/compiler/bin/$machine-conda-linux-gnu-gcc
export CXX=$CACHE/conda/compiler/bin/$machine-conda-linux-gnu-g++
unset CFLAGS CXXFLAGS CPPFLAGS LDFLAGS

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

# conda-forge's compiler would write its own folder into the run path of all that it links.
mkdir -p "$folder"
"$CXX" -dumpspecs | sed -E 's/ -rpath [^ }]+//g' >"$folder/specs"
export LDFLAGS=-specs=$folder/specs

# The build requirements stay in one place, so that a second run compiles only what has changed.
mapfile -t requirements < <("$VENV/bin/python" -c 'import build, sys
print(*sorted(build.ProjectBuilder(sys.argv[1]).build_system_requires), sep="\n")' "$ROOT")
locked pip_install "$CACHE/venv-release" --constraint "$PACKAGES/python-package.txt" \
  build "${requirements[@]}"

say "Building in $folder"
settings=(CUDACLEAN_LIBRARIES=pinned CUDACLEAN_USE_TOOLKIT=OFF "CUDACLEAN_OLDEST_GLIBC=$glibc")
if command -v ccache >/dev/null; then settings+=(CMAKE_CXX_COMPILER_LAUNCHER=ccache); fi
CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)} \
  "$CACHE/venv-release/bin/python" -m build --wheel --no-isolation --outdir "$stage" \
  -Cbuild-dir="$folder" -Cinstall.strip=false "${settings[@]/#/-Ccmake.define.}" "$ROOT" >&2

wheel=$stage/$("$VENV/bin/wheel" tags --remove --platform-tag "$platform" "$stage"/*.whl)
audit=$("$VENV/bin/auditwheel" show "$wheel" | tr '\n' ' ')
if ! [[ $audit =~ following\ platform\ tag:\ +\"manylinux_2_([0-9]+) ]] || ((BASH_REMATCH[1] > ${glibc#2.})); then
  die "the wheel is not $platform: $audit"
fi

for generator in TGZ DEB; do
  cpack --config "$folder/CPackConfig.cmake" -G "$generator" -B "$stage" >&2
done
mkdir -p "$out"
for file in "$wheel" "$stage"/*.tar.gz "$stage"/*.deb; do
  mv "$file" "$out"
  say "Wrote $out/${file##*/}"
done
