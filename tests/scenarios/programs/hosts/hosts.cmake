# Node unloads a library that turns out not to be a module.
target_link_options(libcuda_up PRIVATE LINKER:-z,nodelete)

add_executable(heap_user_asan ${CMAKE_CURRENT_LIST_DIR}/heap_user.cpp)
target_include_directories(heap_user_asan PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_options(heap_user_asan PRIVATE -g -O0 -fsanitize=address)
target_link_options(heap_user_asan PRIVATE -fsanitize=address)
target_link_libraries(heap_user_asan PRIVATE simulated_cuda nvidia::cuda_headers Threads::Threads)
set_target_properties(heap_user_asan PROPERTIES SKIP_BUILD_RPATH ON
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

target_compile_options(own_asan_options PRIVATE -fsanitize=address)
target_link_options(own_asan_options PRIVATE -fsanitize=address)
