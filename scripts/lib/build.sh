# shellcheck shell=bash
# Sourced after install.sh: configures and builds in $BUILD.

BUILD=$(realpath -m "${CUDACLEAN_TEST_BUILD:-$ROOT/build}")

# configure [CMAKE OPTION...]. A folder that is configured already keeps its generator.
# Scripts that share a folder must not differ in the compiler's flags, or each compiles all again.
configure() {
  local options=("$@") output
  [[ -f $BUILD/CMakeCache.txt ]] || options+=(-G Ninja)
  [[ -z ${CUDACLEAN_WERROR:-} ]] || options+=("-DCUDACLEAN_WERROR=$CUDACLEAN_WERROR")
  if command -v ccache >/dev/null; then
    options+=(-DCMAKE_C_COMPILER_LAUNCHER=ccache -DCMAKE_CXX_COMPILER_LAUNCHER=ccache)
  fi
  output=$(cmake -S "$ROOT" -B "$BUILD" "${options[@]}" 2>&1) || die "CMake failed: $output"
}

# build [TARGET...]: everything, if no target is named.
build() {
  say "Building in $BUILD"
  # The base folder lets a build of a copy use these compilations.
  CCACHE_BASEDIR=${CCACHE_BASEDIR:-$ROOT} \
    cmake --build "$BUILD" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" --target "${@:-all}" >&2
}

# The shim, the commands and the simulator, without the tests.
build_product_and_simulator() {
  local tests=OFF
  if [[ -f $BUILD/CTestTestfile.cmake ]]; then tests=ON; fi # a folder that has them keeps them
  need_apt build
  configure -DCUDACLEAN_SIMULATOR=ON "-DBUILD_TESTING=$tests"
  build cudaclean_shim cudaclean simulator
}
