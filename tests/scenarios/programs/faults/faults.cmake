target_sources(libfail_calls PRIVATE ${PROJECT_SOURCE_DIR}/shim/support/loaded_objects.cpp)
target_include_directories(libfail_calls PRIVATE ${PROJECT_SOURCE_DIR}/shim)
