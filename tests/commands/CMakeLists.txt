# The commands and one more, to show what a new command gets by declaring itself.
add_executable(with_sample_command sample_command.cpp $<TARGET_OBJECTS:cudaclean>)
target_link_libraries(with_sample_command PRIVATE cudaclean_tools)
set_target_properties(with_sample_command PROPERTIES OUTPUT_NAME cudaclean
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/with_sample_command)
