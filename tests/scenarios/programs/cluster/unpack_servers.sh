#!/usr/bin/env bash
# Unpacks Debian's Slurm, munge and Prometheus in the cache, once, and prints the folder.
# No package script runs, so no user is made and no service is enabled.
set -euo pipefail
source "$(dirname "$0")/../../../../scripts/lib/install.sh"

folder=$CACHE/servers
mapfile -t packages < <(grep -v '^#' "$PACKAGES/apt-unpacked.txt")

unpack() {
  local deb
  mkdir -p "$folder/debs"
  cd "$folder/debs"
  apt-get -qq download "${packages[@]}" >&2
  for deb in *.deb; do dpkg-deb --extract "$deb" "$folder"; done
  cd "$folder"
  rm -r debs
}

locked fill_once "$folder" "${packages[*]}" unpack
echo "$folder"
