if(CMAKE_CROSSCOMPILING) # there is no RapidCheck for the other machine
  set_target_properties(random_calls PROPERTIES EXCLUDE_FROM_ALL ON)
else()
  find_package(rapidcheck REQUIRED)
  target_link_libraries(random_calls PRIVATE rapidcheck)
endif()
target_include_directories(random_calls PRIVATE ${PROJECT_SOURCE_DIR}/shim/common)
target_compile_options(random_calls PRIVATE -g0 -Wno-deprecated-declarations)

# With no frame pointer, an unwinder must know the size of each frame.
target_compile_options(libsmall_frame PRIVATE -fomit-frame-pointer)
target_compile_options(liblarge_frame PRIVATE -fomit-frame-pointer)
