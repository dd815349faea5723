# add_gpu_leak_test(NAME name [OPTIONS option...] COMMAND command [argument...])
#
# Like add_test(), but the test also fails if the command leaks GPU memory. It writes the JUnit
# report <name>.gpu.xml in the current build folder.
find_program(CUDACLEAN_PROGRAM cudaclean REQUIRED)

function(add_gpu_leak_test)
  cmake_parse_arguments(PARSE_ARGV 0 test "" NAME "OPTIONS;COMMAND")
  list(POP_FRONT test_COMMAND program)
  if(TARGET ${program})
    set(program $<TARGET_FILE:${program}>)
  endif()
  add_test(NAME ${test_NAME} COMMAND ${CUDACLEAN_PROGRAM} check --junit ${test_NAME}.gpu.xml
                                     ${test_OPTIONS} -- ${program} ${test_COMMAND})
endfunction()
