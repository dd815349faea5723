# The simulated NVIDIA libraries (docs/simulator.md). They stay out of lib/, so that only a program
# that asks for them finds them.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/simulator)

function(cudaclean_simulated_library target name soversion exports)
  add_library(${target} SHARED ${ARGN})
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${name} SOVERSION ${soversion} LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/${exports})
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_compile_options(${target} PRIVATE -Wno-deprecated-declarations)
  target_link_libraries(${target} PRIVATE Threads::Threads)
  target_link_options(${target} PRIVATE -static-libstdc++ -static-libgcc
    LINKER:-Bsymbolic,-z,defs,-z,nodelete,--gc-sections
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/${exports})
endfunction()

add_library(simulator_common OBJECT common/board.cpp common/faults.cpp common/settings.cpp)
target_include_directories(simulator_common PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})

cudaclean_simulated_library(simulated_cuda cuda 1 driver/exports.map
  driver/account.cpp driver/arrays.cpp driver/contexts.cpp driver/devices.cpp driver/errors.cpp
  driver/host_memory.cpp driver/init.cpp driver/ipc.cpp driver/lookup.cpp driver/memory.cpp
  driver/pools.cpp driver/service_thread.cpp driver/streams.cpp driver/virtual_memory.cpp
  driver/work.cpp)
target_link_libraries(simulated_cuda PUBLIC nvidia::cuda_headers PRIVATE simulator_common)

cudaclean_simulated_library(simulated_nvml nvidia-ml 1 nvml/exports.map
  nvml/devices.cpp nvml/processes.cpp nvml/session.cpp)
target_link_libraries(simulated_nvml PUBLIC nvidia::nvml_headers PRIVATE simulator_common)

# In a folder of its own: on the library path it would hide the real runtime from every test.
cudaclean_simulated_library(simulated_cudart cudart 12 cudart/exports.map
  cudart/devices.cpp cudart/kernels.cpp cudart/memory.cpp cudart/runtime.cpp cudart/streams.cpp)
target_link_libraries(simulated_cudart PRIVATE nvidia::cuda_headers ${CMAKE_DL_LIBS})
set_target_properties(simulated_cudart PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/simulator/cudart)

# One translation unit for each library builds several times faster, and CI has few cores.
set_target_properties(simulated_cuda simulated_nvml simulated_cudart PROPERTIES
  UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
