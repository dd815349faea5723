# Each source here, in any subfolder, is one program that the scenarios run; one named lib*.c or
# lib*.cpp is a shared library. They land in build/tests, and link to the driver only if they call it.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c *.cpp)
foreach(source IN LISTS sources)
  get_filename_component(name ${source} NAME_WE)
  if(name MATCHES "^lib")
    add_library(${name} SHARED ${source})
    set_target_properties(${name} PROPERTIES PREFIX "")
  else()
    add_executable(${name} ${source})
  endif()
  target_include_directories(${name} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_compile_definitions(${name} PRIVATE _GNU_SOURCE)
  target_compile_options(${name} PRIVATE -g -O0)
  target_link_options(${name} PRIVATE LINKER:--as-needed)
  target_link_libraries(${name} PRIVATE
    simulated_cuda nvidia::cuda_headers Threads::Threads ${CMAKE_DL_LIBS})
  set_target_properties(${name} PROPERTIES SKIP_BUILD_RPATH ON
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endforeach()

# Programs that need more than that say so in a *.cmake file beside them.
file(GLOB_RECURSE extras CONFIGURE_DEPENDS *.cmake)
foreach(extra IN LISTS extras)
  include(${extra})
endforeach()
