# The simulated NVIDIA libraries (docs/internals/simulator.md). They stay out of lib/, so that only a program
# that asks for them finds them.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/simulator)
add_custom_target(simulator)

# `exports` is the linker's version script.
function(cudaclean_simulated_library target name soversion exports)
  add_library(${target} SHARED ${ARGN})
  add_dependencies(simulator ${target})
  set(script ${CMAKE_CURRENT_BINARY_DIR}/${target}.map)
  file(CONFIGURE OUTPUT ${script} CONTENT "${exports}")
  # One translation unit for each library builds several times faster, and CI has few cores.
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} SUFFIX .so.${soversion}
    LINK_DEPENDS ${script} UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_compile_options(${target} PRIVATE -Wno-deprecated-declarations)
  target_link_libraries(${target} PRIVATE Threads::Threads)
  target_link_options(${target} PRIVATE -static-libstdc++ -static-libgcc
    LINKER:-Bsymbolic,-z,defs,-z,nodelete,--gc-sections LINKER:--version-script=${script})
endfunction()

add_library(simulator_common OBJECT common/board.cpp common/faults.cpp common/settings.cpp)
target_include_directories(simulator_common PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})

file(GLOB sources CONFIGURE_DEPENDS driver/*.cpp)
cudaclean_simulated_library(simulated_cuda cuda 1 "{ global: cu[A-Z]*; local: *; };" ${sources})
target_link_libraries(simulated_cuda PUBLIC nvidia::cuda_headers PRIVATE simulator_common)

file(GLOB sources CONFIGURE_DEPENDS nvml/*.cpp)
cudaclean_simulated_library(simulated_nvml nvidia-ml 1 "{ global: nvml[A-Z]*; local: *; };"
  ${sources})
target_link_libraries(simulated_nvml PUBLIC nvidia::nvml_headers PRIVATE simulator_common)

# The rest has a folder of its own: on every test's library path it would hide the real runtime.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/simulator/libraries)

# As NVIDIA's do, it gives its symbols the version of its own file name.
function(cudaclean_stand_in name soversion symbols)
  set(target simulated_${name}${soversion})
  cudaclean_simulated_library(${target} ${name} ${soversion}
    "lib${name}.so.${soversion} { global: ${symbols}; local: *; };" ${ARGN})
  target_compile_definitions(${target} PRIVATE CUDASIM_MAJOR=${soversion})
  target_link_libraries(${target} PRIVATE nvidia::cuda_headers ${CMAKE_DL_LIBS})
endfunction()

get_target_property(headers nvidia::cuda_headers INTERFACE_INCLUDE_DIRECTORIES)
file(READ ${headers}/cuda_runtime_api.h declarations)
string(REGEX MATCHALL "cudaError_t +CUDARTAPI +cuda[A-Za-z0-9_]+" functions "${declarations}")
list(TRANSFORM functions REPLACE ".* (cuda.*)" "UNSUPPORTED(\\1)")
list(REMOVE_DUPLICATES functions)
list(JOIN functions "\n" functions)
configure_file(cudart/unsupported.cpp.in unsupported.cpp @ONLY)
set(unsupported ${CMAKE_CURRENT_BINARY_DIR}/unsupported.cpp)
set_source_files_properties(${unsupported} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

file(GLOB sources CONFIGURE_DEPENDS cudart/*.cpp)
foreach(major 12 13)
  cudaclean_stand_in(cudart ${major} "cuda[A-Z]*; __cuda*" ${sources} ${unsupported})
  cudaclean_stand_in(cublas ${major} "cublas*" libraries/cublas.cpp)
  cudaclean_stand_in(cublasLt ${major} "cublasLt*" libraries/cublas_lt.cpp)
endforeach()
cudaclean_stand_in(cudnn 9 "cudnn*" libraries/cudnn.cpp)
cudaclean_stand_in(cusolver 11 "cusolver*" libraries/cusolver.cpp)
cudaclean_stand_in(nccl 2 "nccl*" libraries/nccl.cpp)
target_link_libraries(simulated_nccl2 PRIVATE simulated_cudart13 simulator_common)
