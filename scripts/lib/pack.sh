# shellcheck shell=bash
# Sourced after build.sh: packs the acceptance checks and the built product for an offline machine.

BUNDLE_LIMIT=50000000

# Prints the path of each library that the given files load, glibc's own apart.
foreign_libraries() {
  ldd "$@" | awk '$2 == "=>" && $1 !~ /^(lib(c|m|dl|rt|pthread|resolv|util)\.so|ld-linux)/ { print $3 }' |
    sort -u
}

# pack FILE
pack() (
  stage=$(mktemp -d)
  trap 'rm -rf "$stage"' EXIT
  top=$stage/cudaclean-acceptance
  libraries=$top/build/lib/cudaclean
  mkdir -p "$libraries" "$top/build/bin"

  tar -C "$ROOT" --exclude=__pycache__ -c scripts/gpu-acceptance.sh scripts/lib tests/gpu \
    tests/scenarios/programs/tensors tests/simulator/{cudasim.py,site} \
    docs/internals/gpu-acceptance.md | tar -C "$top" -x
  cp -a "$BUILD"/bin/cudaclean* "$top/build/bin"
  cp -a "$BUILD/lib/libcudaclean.so" "$top/build/lib"
  cp -a "$BUILD/simulator" "$top/build"
  touch "$top/build/packed"

  # The shim loads libunwind at run time, so ldd does not show it.
  unwind=$(c++ -print-file-name=libunwind.so.8)
  [[ -f $unwind ]] || die "libunwind.so.8 was not found; install libunwind-dev"
  foreign_libraries "$unwind" "$BUILD"/bin/cudaclean* | xargs cp -L -t "$libraries" "$unwind"

  # Run paths, because LD_LIBRARY_PATH would force these libraries on the jobs as well.
  find "$libraries" -type f -exec patchelf --set-rpath "\$ORIGIN" {} \;
  find "$top/build/bin" -type f -exec patchelf --set-rpath "\$ORIGIN/../lib/cudaclean" {} \;

  tar -C "$stage" --owner=0 --group=0 -czf "$stage/bundle" cudaclean-acceptance
  size=$(stat -c %s "$stage/bundle")
  ((size < BUNDLE_LIMIT)) || die "the bundle has $size bytes, over the limit of $BUNDLE_LIMIT"
  mv "$stage/bundle" "$1"
  say "Wrote $1 ($((size / 1000)) kB), built with $(getconf GNU_LIBC_VERSION)"
)
