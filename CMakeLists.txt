cmake_minimum_required(VERSION 3.22)
# pyproject.toml reads the version and the description from here.
project(cudaclean VERSION 0.2.0 LANGUAGES C CXX
  DESCRIPTION "Gets GPU memory back when a job is killed, and shows who holds it")

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

option(BUILD_TESTING "Build the tests, the simulated driver and the benchmarks" ON)
option(CUDACLEAN_SIMULATOR "Build the simulated driver even without the tests" OFF)
option(CUDACLEAN_TOOLS "Build the commands as well as the shim" ON)
option(CUDACLEAN_WERROR "Treat compiler warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

add_compile_options(-Wall -Wextra $<$<BOOL:${CUDACLEAN_WERROR}>:-Werror>)

# GCC collects its garbage less often, which saves about a tenth of the time of the large units.
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:--param=ggc-min-heapsize=524288>)

find_package(Threads REQUIRED)
include(GNUInstallDirs)
include(scripts/cmake/Compiler.cmake)
include(scripts/cmake/Libraries.cmake)
include(scripts/cmake/NvidiaHeaders.cmake)
include(scripts/cmake/Notices.cmake)

add_subdirectory(shim)
if(CUDACLEAN_TOOLS)
  add_subdirectory(tools)
endif()
include(scripts/cmake/Install.cmake)

if(BUILD_TESTING AND CUDACLEAN_TOOLS)
  enable_testing()
  add_subdirectory(tests)
elseif(BUILD_TESTING)
  add_subdirectory(tests/simulator)
  add_subdirectory(tests/scenarios/programs)
elseif(CUDACLEAN_SIMULATOR)
  add_subdirectory(tests/simulator)
endif()
