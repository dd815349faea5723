# Stops early, with advice, where the compiler cannot build the shim.
include(CheckCXXSourceCompiles)

set(CMAKE_REQUIRED_LINK_OPTIONS -static-libstdc++ -static-libgcc)
check_cxx_source_compiles([[
  #include <algorithm>
  #include <span>
  #include <string>
  int main(int count, char** words) {
    return std::ranges::count(std::span(words, count), nullptr) + std::string(*words).ends_with("s");
  }]] CUDACLEAN_COMPILER_WORKS)
unset(CMAKE_REQUIRED_LINK_OPTIONS)

if(NOT CUDACLEAN_COMPILER_WORKS)
  unset(CUDACLEAN_COMPILER_WORKS CACHE)
  message(FATAL_ERROR
    "${CMAKE_CXX_COMPILER} (${CMAKE_CXX_COMPILER_VERSION}) lacks C++20 or a static libstdc++. "
    "Get GCC 12 or newer in one of these ways, and name it in CC and CXX:\n"
    "  apt-get install g++-12\n"
    "  dnf install gcc-toolset-12-gcc-c++\n"
    "  conda install -c conda-forge gcc=12 gxx=12    (needs no root)")
endif()
