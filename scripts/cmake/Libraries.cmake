# The third-party libraries: all from the system, or all pinned builds from conda-forge.
# Defines libraries::spdlog and, for the tools, libraries::cli11 and libraries::tools. With pinned
# ones, CUDACLEAN_PINNED is their folder.

set(CUDACLEAN_LIBRARIES auto CACHE STRING "system, pinned, or auto: pinned if the system lacks any")
set_property(CACHE CUDACLEAN_LIBRARIES PROPERTY STRINGS auto system pinned)
if(NOT CUDACLEAN_LIBRARIES MATCHES "^(auto|system|pinned)$")
  message(FATAL_ERROR "CUDACLEAN_LIBRARIES is auto, system or pinned, not ${CUDACLEAN_LIBRARIES}")
endif()

find_package(Python3 COMPONENTS Interpreter)

# Sets `out` to the names of those that the system lacks.
macro(cudaclean_find_system_libraries out)
  set(${out} "")
  set(packages fmt spdlog)
  if(CUDACLEAN_TOOLS)
    list(APPEND packages CLI11 nlohmann_json)
    find_package(PkgConfig QUIET)
    if(PKG_CONFIG_FOUND)
      pkg_check_modules(libdw QUIET IMPORTED_TARGET libdw libelf)
    endif()
    if(NOT libdw_FOUND)
      list(APPEND ${out} libdw)
    endif()
  endif()
  foreach(package IN LISTS packages)
    if(package STREQUAL "CLI11")
      find_package(CLI11 2 QUIET)
    else()
      find_package(${package} QUIET)
    endif()
    if(NOT ${package}_FOUND)
      list(APPEND ${out} ${package})
    endif()
  endforeach()
endmacro()

function(cudaclean_fail_for_libraries why)
  message(FATAL_ERROR "${why}\nInstall the libraries in one of these ways:\n"
    "  apt-get install libcli11-dev libdw-dev libfmt-dev libspdlog-dev nlohmann-json3-dev pkg-config\n"
    "  dnf install cli11-devel elfutils-devel fmt-devel spdlog-devel json-devel pkgconf\n"
    "Or, without root, let the build fetch them from conda-forge. `pip install .` does; plain CMake "
    "does after `python3 -m pip install -r scripts/packages/python-conda.txt`. "
    "CUDACLEAN_CONDA_CHANNEL names a mirror.")
endfunction()

function(cudaclean_fetch_libraries folder why)
  set(list ${PROJECT_SOURCE_DIR}/scripts/packages/conda-libraries.txt)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${list})
  set(compare ${CMAKE_COMMAND} -E compare_files ${list} ${folder}/complete)
  execute_process(COMMAND ${compare} RESULT_VARIABLE differs ERROR_QUIET)
  if(NOT differs)
    return()
  endif()
  message(STATUS "Fetching pinned libraries from conda-forge: ${why}")
  file(REMOVE_RECURSE ${folder})
  execute_process(
    COMMAND ${Python3_EXECUTABLE} ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/fetch_libraries.py ${list} ${folder}
    OUTPUT_VARIABLE said ERROR_VARIABLE said)
  if(NOT EXISTS ${folder}/complete)
    string(REGEX MATCH "[^\n]*\n?$" last_line "${said}")
    cudaclean_fail_for_libraries("Pinned libraries are needed (${why}), but fetching them failed:\n  ${last_line}")
  endif()
endfunction()

set(missing "")
if(NOT CUDACLEAN_LIBRARIES STREQUAL "pinned")
  cudaclean_find_system_libraries(missing)
  list(JOIN missing ", " missing)
endif()
if(missing AND CUDACLEAN_LIBRARIES STREQUAL "system")
  cudaclean_fail_for_libraries("The system lacks ${missing}.")
elseif(missing)
  set(CUDACLEAN_PINNED ${PROJECT_BINARY_DIR}/pinned)
  cudaclean_fetch_libraries(${CUDACLEAN_PINNED} "the system lacks ${missing}")
elseif(CUDACLEAN_LIBRARIES STREQUAL "pinned")
  set(CUDACLEAN_PINNED ${PROJECT_BINARY_DIR}/pinned)
  cudaclean_fetch_libraries(${CUDACLEAN_PINNED} "as asked")
endif()

foreach(name spdlog cli11 tools)
  add_library(libraries::${name} INTERFACE IMPORTED GLOBAL)
endforeach()

if(CUDACLEAN_PINNED)
  foreach(name spdlog cli11 tools)
    target_include_directories(libraries::${name} INTERFACE ${CUDACLEAN_PINNED}/include)
  endforeach()
  if(CUDACLEAN_TOOLS)
    # conda-forge's libfmt.so needs a newer libstdc++ than many systems have.
    add_library(cudaclean_fmt STATIC)
    configure_file(${CMAKE_CURRENT_LIST_DIR}/fmt_library.cpp.in fmt_library.cpp COPYONLY)
    target_sources(cudaclean_fmt PRIVATE ${PROJECT_BINARY_DIR}/fmt_library.cpp)
    target_include_directories(cudaclean_fmt SYSTEM PRIVATE ${CUDACLEAN_PINNED}/include)
    target_compile_options(cudaclean_fmt PRIVATE -Og -fvisibility=hidden)
    target_link_libraries(libraries::tools INTERFACE
      cudaclean_fmt ${CUDACLEAN_PINNED}/lib/libdw.so ${CUDACLEAN_PINNED}/lib/libelf.so)
    target_link_options(libraries::tools INTERFACE -static-libstdc++ -static-libgcc)
  endif()
else()
  # Only spdlog's headers: its target would also link the fmt library.
  foreach(property INCLUDE_DIRECTORIES COMPILE_DEFINITIONS)
    set_property(TARGET libraries::spdlog PROPERTY INTERFACE_${property}
      $<TARGET_PROPERTY:spdlog::spdlog_header_only,INTERFACE_${property}>)
  endforeach()
  if(CUDACLEAN_TOOLS)
    target_link_libraries(libraries::cli11 INTERFACE CLI11::CLI11)
    target_link_libraries(libraries::tools INTERFACE
      fmt::fmt nlohmann_json::nlohmann_json PkgConfig::libdw)
  endif()
endif()
