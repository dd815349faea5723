add_executable(two_sites_tsan ${CMAKE_CURRENT_LIST_DIR}/two_sites.c)
target_include_directories(two_sites_tsan PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(two_sites_tsan PRIVATE _GNU_SOURCE)
target_compile_options(two_sites_tsan PRIVATE -fsanitize=thread)
target_link_options(two_sites_tsan PRIVATE -fsanitize=thread)
target_link_libraries(two_sites_tsan PRIVATE simulated_cuda nvidia::cuda_headers Threads::Threads)
set_target_properties(two_sites_tsan PROPERTIES
  SKIP_BUILD_RPATH ON RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
