find_package(benchmark REQUIRED)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
set(CMAKE_SKIP_BUILD_RPATH ON) # the run chooses the driver

add_library(null_cuda SHARED programs/null_driver.c)
target_link_libraries(null_cuda PUBLIC nvidia::cuda_headers)
set_target_properties(null_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1)

add_library(pairs SHARED programs/pairs.cpp)
target_link_libraries(pairs PUBLIC null_cuda)

add_executable(pair_bench programs/pair_bench.cpp)
target_link_libraries(pair_bench PRIVATE pairs benchmark::benchmark_main)

foreach(name fork_bench hold_many start_bench)
  add_executable(${name} programs/${name}.c)
  target_compile_definitions(${name} PRIVATE _GNU_SOURCE)
  target_link_options(${name} PRIVATE LINKER:--as-needed)
  target_link_libraries(${name} PRIVATE null_cuda)
endforeach()
