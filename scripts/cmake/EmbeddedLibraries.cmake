# The two libraries that are always compiled in from conda-forge's packages of them, because no
# two systems have the same interface: cpp-httplib serves the metrics, and D3 draws the report.
# Defines libraries::httplib, sets CUDACLEAN_CHART_FILES, and adds to CUDACLEAN_NOTICES.

set(CUDACLEAN_D3 "" CACHE FILEPATH "A d3.min.js of version 5 to 7, in place of the pinned one")
set(CUDACLEAN_ARCHIVES ${PROJECT_BINARY_DIR}/archives CACHE PATH
  "Where the packages of cpp-httplib and D3 are saved. Those found there are not fetched")

# Sets `out` to the URL of the conda channel. py-rattler knows that of one that is only named.
function(cudaclean_channel_url out)
  set(channel "$ENV{CUDACLEAN_CONDA_CHANNEL}")
  if(NOT channel)
    set(channel conda-forge)
  endif()
  if(NOT channel MATCHES "://")
    set(helper ${PROJECT_BINARY_DIR}/rattler)
    set(ask ${Python3_EXECUTABLE} -c "import sys\nsys.path.append(sys.argv[1])\nimport rattler
print(rattler.Channel(sys.argv[2]).base_url)" ${helper} ${channel})
    execute_process(COMMAND ${ask} OUTPUT_VARIABLE url ERROR_QUIET)
    if(NOT url)
      execute_process(COMMAND ${Python3_EXECUTABLE} -m pip install --quiet --target ${helper}
        --requirement ${PROJECT_SOURCE_DIR}/scripts/packages/python-conda.txt
        OUTPUT_VARIABLE said ERROR_VARIABLE said)
      execute_process(COMMAND ${ask} OUTPUT_VARIABLE url ERROR_QUIET)
    endif()
    if(NOT url)
      message(FATAL_ERROR "Could not get py-rattler with pip, to find ${channel}. Install "
        "python3-pip, or set CUDACLEAN_CONDA_CHANNEL to the channel's URL.\n${said}")
    endif()
    set(channel ${url})
  endif()
  string(REGEX REPLACE "[/\n]+$" "" channel "${channel}")
  set(${out} ${channel} PARENT_SCOPE)
endfunction()

# Unpacks a package into `folder`.
function(cudaclean_unpack folder package checksum)
  if(EXISTS ${folder}/${checksum})
    return()
  endif()
  cmake_path(GET package FILENAME name)
  set(archive ${CUDACLEAN_ARCHIVES}/${name})
  if(NOT EXISTS ${archive})
    message(STATUS "Fetching ${name}")
    cudaclean_channel_url(channel)
    file(DOWNLOAD ${channel}/${package} ${archive}.part STATUS status INACTIVITY_TIMEOUT 60)
    list(POP_FRONT status failed)
    if(failed)
      message(FATAL_ERROR "Could not fetch ${channel}/${package}: ${status}\n"
        "Name a mirror of conda-forge in the variable CUDACLEAN_CONDA_CHANNEL, or put the file "
        "in a folder and name that in -DCUDACLEAN_ARCHIVES.")
    endif()
    file(RENAME ${archive}.part ${archive})
  endif()
  file(SHA256 ${archive} found)
  if(NOT found STREQUAL checksum)
    message(FATAL_ERROR "${archive} is damaged: its SHA-256 should be ${checksum}. Remove it.")
  endif()

  file(REMOVE_RECURSE ${folder})
  file(ARCHIVE_EXTRACT INPUT ${archive} DESTINATION ${folder})
  file(GLOB contents ${folder}/pkg-*.tar.zst)
  if(contents)
    file(ARCHIVE_EXTRACT INPUT ${contents} DESTINATION ${folder})
  endif()
  file(TOUCH ${folder}/${checksum})
endfunction()

# One header, the same for every processor.
set(httplib ${PROJECT_BINARY_DIR}/cpp-httplib)
cudaclean_unpack(${httplib} linux-64/cpp-httplib-0.43.2-h3b75817_0.conda
  bfff60626c0998ce62722808c90d1227c17ca5e636ef338c776ee8066cd086d1)
add_library(libraries::httplib INTERFACE IMPORTED GLOBAL)
target_include_directories(libraries::httplib INTERFACE ${httplib}/include)
file(COPY ${httplib}/share/licenses/httplib/LICENSE
  DESTINATION ${CUDACLEAN_NOTICES}/cpp-httplib-0.43.2)

if(CUDACLEAN_D3)
  set(CUDACLEAN_CHART_FILES ${CUDACLEAN_D3})
  return()
endif()
cudaclean_unpack(${PROJECT_BINARY_DIR}/d3 noarch/d3-5.15.0-0.tar.bz2
  4fd0159585374d3fcc8be088f6ef986826e8e9c30644fe1c98985f4833f4283c)
set(CUDACLEAN_CHART_FILES "")
# The modules that the report uses, each after those that it needs.
foreach(module array collection color dispatch ease format interpolate path selection timer
    transition drag time time-format scale axis brush hierarchy shape)
  set(folder ${PROJECT_BINARY_DIR}/d3/lib/node_modules/d3/node_modules/d3-${module})
  list(APPEND CUDACLEAN_CHART_FILES ${folder}/LICENSE ${folder}/dist/d3-${module}.min.js)
  file(COPY ${folder}/LICENSE DESTINATION ${CUDACLEAN_NOTICES}/d3-5.15.0/d3-${module})
endforeach()
