target_sources(libfail_calls PRIVATE ${PROJECT_SOURCE_DIR}/shim/support/loaded_objects.cpp)
target_include_directories(libfail_calls PRIVATE ${PROJECT_SOURCE_DIR}/shim)
target_link_libraries(libfail_calls PRIVATE cudaclean_common)
