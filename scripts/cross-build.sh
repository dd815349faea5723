#!/usr/bin/env bash
# Usage: scripts/cross-build.sh
# Builds the shim for aarch64 in build/aarch64/, with the simulator and the programs that test it.
set -euo pipefail
source "$(dirname "$0")/lib/install.sh"
source "$ROOT/scripts/lib/build.sh"
(($# == 0)) || { usage && exit; }

need_apt build aarch64
need_python conda
BUILD=$BUILD/aarch64
# Of the pinned libraries the shim takes only headers, which suit every architecture.
configure --toolchain "$ROOT/scripts/cmake/aarch64.cmake" -DCUDACLEAN_TOOLS=OFF \
  -DCUDACLEAN_LIBRARIES=pinned -DPython3_EXECUTABLE="$VENV/bin/python" -DCUDACLEAN_WERROR=ON
build cudaclean_shim churn forks_from_thread libinterposer liblarge_frame libsmall_frame \
  linked_client look_up reload_plugins small_stacks weak_client
