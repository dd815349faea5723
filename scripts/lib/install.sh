# shellcheck shell=bash
# Sourced by the scripts: installs what is missing, from the lists in scripts/packages/.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
PACKAGES=$ROOT/scripts/packages
CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/cudaclean
VENV=$CACHE/venv
TORCH_VENV=$CACHE/venv-torch
FRAMEWORKS_VENV=$CACHE/venv-frameworks

say() { printf '== %s\n' "$*" >&2; }

die() {
  printf '%s: %s\n' "${0##*/}" "$*" >&2
  exit 2
}

# Prints the comment at the top of the running script.
usage() { sed -n '2,/^[^#]/s/^# \?//p' "$0"; }

# locked COMMAND...: scripts that run at the same time take turns at the cache.
locked() {
  mkdir -p "$CACHE"
  (
    flock 9
    "$@"
  ) 9>"$CACHE/lock"
}

# need_apt LIST...: the packages of packages/apt-LIST.txt.
need_apt() {
  local list package missing=() as_root=()
  if ! command -v dpkg-query >/dev/null; then
    say "Not Debian or Ubuntu: assuming that the equivalents of $PACKAGES/apt-*.txt are installed"
    return
  fi
  for list in "$@"; do
    while read -r package _; do
      [[ -z $package || $package == \#* ]] && continue
      [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null) =~ (^|$'\n')installed ]] ||
        missing+=("$package")
    done <"$PACKAGES/apt-$list.txt"
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    command -v sudo >/dev/null || die "there is no sudo. As root, run: apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  say "Installing ${missing[*]}"
  local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
  "${apt[@]}" update || say "Some package lists could not be updated; trying those at hand"
  "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >/dev/null
}

make_venv() {
  local python=/usr/bin/python3 # the one that python3-venv belongs to
  [[ -x $python ]] || python=python3
  [[ -x $1/bin/python && -x $1/bin/pip ]] || "$python" -m venv "$1"
}

# pip_install VENV ARGUMENT...: uv is many times faster, but only pip reads a site's pip.conf.
pip_install() {
  local venv=$1
  shift
  make_venv "$VENV"
  make_venv "$venv"
  [[ -x $VENV/bin/uv ]] || "$VENV/bin/pip" install --quiet -r "$PACKAGES/python-uv.txt"
  "$VENV/bin/uv" pip install --quiet --system-certs --cache-dir "$CACHE/uv" \
    --python "$venv/bin/python" "$@" || "$venv/bin/pip" install --quiet "$@"
}

# need_python LIST: packages/python-LIST.txt, in $VENV.
need_python() { locked pip_install "$VENV" -r "$PACKAGES/python-$1.txt"; }

# need_gpu_python VENV LIST: packages/python-LIST.txt, able to run on a GPU or on the simulator.
need_gpu_python() {
  [[ -x $1/bin/torchrun ]] || say "Installing $PACKAGES/python-$2.txt (several GB to download)"
  # Compiled now, because every import would do it again where Python may not write bytecode.
  UV_COMPILE_BYTECODE=1 locked pip_install "$1" -r "$PACKAGES/python-$2.txt"
  local hook=$ROOT/tests/simulator/site/cudasim.pth site=("$1"/lib/python3*/site-packages)
  cmp -s "$hook" "${site[0]}/cudasim.pth" || cp "$hook" "${site[0]}"
}

# The current PyTorch, with torchvision, transformers and Lightning, in $TORCH_VENV.
need_torch() { need_gpu_python "$TORCH_VENV" torch; }

# need_torch_on VERSION: the last PyTorch for that Python of $CACHE/conda, in $CACHE/venv-torchVERSION.
need_torch_on() {
  local venv=$CACHE/venv-torch$1
  [[ -x $venv/bin/pip ]] || "$CACHE/conda/python$1/bin/python" -m venv "$venv"
  need_gpu_python "$venv" pythons
}

# The launchers that are no Python packages, in $CACHE/conda/launchers.
need_launchers() { need_conda launchers conda=26.7.3 openmpi=5.0.11 uv=0.12.21; }

# No wheel of PyTorch has its memory viewer, so that comes from Debian's copy of its source.
fetch_viewers() {
  local folder=$1 archive
  # shellcheck disable=SC2016  # apt fills this in
  read -r archive < <(apt-get indextargets --no-release-info --format '$(REPO_URI)' 'Component: main')
  mkdir -p "$folder"
  /usr/lib/apt/apt-helper download-file "${archive}pool/main/p/pytorch/$2" \
    "$folder/source.tar.xz" "SHA256:$3" >&2
  tar -xf "$folder/source.tar.xz" -C "$folder" --strip-components 4 --wildcards '*/viz/MemoryViz.js'
  rm "$folder/source.tar.xz"
  CGO_ENABLED=0 GOCACHE=$folder/go "$CACHE/conda/go/bin/go" build -o "$folder/pprof" cmd/pprof
  rm -r "$folder/go"
}

# PyTorch's memory viewer and pprof, in $CACHE/viewers.
need_viewers() {
  local source=(pytorch_2.6.0+dfsg.orig.tar.xz
    099a9601bc40d67656e75735c44abedb0fbe92d08817852ab7472eebb7e6ddff)
  need_conda go go-nocgo=1.26.3
  locked fill_once "$CACHE/viewers" "${source[*]}" fetch_viewers "$CACHE/viewers" "${source[@]}"
}

# JAX, TensorFlow, CuPy and PyTorch for CUDA 12, in $FRAMEWORKS_VENV.
need_frameworks() { need_gpu_python "$FRAMEWORKS_VENV" frameworks; }

# fill_once FOLDER RECIPE COMMAND...: runs COMMAND unless FOLDER was completed from this RECIPE.
fill_once() {
  local folder=$1 recipe=$2
  shift 2
  [[ -f $folder/.recipe && $(<"$folder/.recipe") == "$recipe" ]] && return
  say "Fetching ${folder##*/}"
  rm -rf "$folder"
  "$@"
  printf '%s\n' "$recipe" >"$folder/.recipe"
}

# need_wheels LIST: unpacks packages/python-LIST.txt, without dependencies, in $CACHE/wheels/LIST.
need_wheels() {
  local list=$PACKAGES/python-$1.txt folder=$CACHE/wheels/$1
  locked fill_once "$folder" "$(<"$list")" pip_install "$VENV" --no-deps --target "$folder" -r "$list"
}

conda_create() {
  local prefix=$1 client
  shift
  for client in micromamba mamba conda; do
    if command -v "$client" >/dev/null; then
      CONDA_PKGS_DIRS=$CACHE/conda-downloads "$client" create --quiet --yes --prefix "$prefix" \
        --override-channels --channel conda-forge "$@" >&2
      return
    fi
  done
  pip_install "$VENV" -r "$PACKAGES/python-conda.txt"
  RATTLER_CACHE_DIR=$CACHE/rattler "$VENV/bin/python" "$ROOT/scripts/lib/conda_create.py" "$prefix" "$@"
}

# need_conda NAME SPEC...: conda-forge packages, in $CACHE/conda/NAME.
need_conda() {
  local prefix=$CACHE/conda/$1
  shift
  locked fill_once "$prefix" "$*" conda_create "$prefix" "$@"
}
