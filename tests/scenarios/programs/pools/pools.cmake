target_link_libraries(libc10_cuda PRIVATE libc10)
target_link_options(libc10_cuda PRIVATE LINKER:-z,lazy)

add_library(libc10_cuda_silent SHARED ${CMAKE_CURRENT_LIST_DIR}/libc10_cuda.cpp)
target_include_directories(libc10_cuda_silent PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(libc10_cuda_silent PRIVATE SILENT)
target_link_libraries(libc10_cuda_silent PRIVATE simulated_cuda nvidia::cuda_headers)
set_target_properties(libc10_cuda_silent PROPERTIES PREFIX "" SKIP_BUILD_RPATH ON
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
