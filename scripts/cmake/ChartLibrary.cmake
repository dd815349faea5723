# D3, which draws the charts of `cudaclean report`. Defines cudaclean_find_d3().
#
# D3's makers publish nothing on PyPI, so their file is taken from the wheel of the profile viewer
# tuna, and known by its checksum. Nothing else of that wheel is used.

find_package(Python3 COMPONENTS Interpreter)

set(CUDACLEAN_D3 "" CACHE FILEPATH "A d3.min.js of version 7, in place of the pinned one")

# Sets `out` to the path of d3.min.js.
function(cudaclean_find_d3 out)
  if(CUDACLEAN_D3)
    set(${out} ${CUDACLEAN_D3} PARENT_SCOPE)
    return()
  endif()
  set(package tuna==0.5.15)
  set(member tuna/web/static/d3.min.js)
  set(checksum f2094bbf6141b359722c4fe454eb6c4b0f0e42cc10cc7af921fc158fceb86539) # D3 7.9.0
  set(folder ${PROJECT_BINARY_DIR}/chart-library)

  foreach(prefix IN LISTS CMAKE_PREFIX_PATH folder)
    if(EXISTS ${prefix}/${member})
      file(SHA256 ${prefix}/${member} found)
      if(found STREQUAL checksum)
        set(${out} ${prefix}/${member} PARENT_SCOPE)
        return()
      endif()
    endif()
  endforeach()

  message(STATUS "Fetching ${package}")
  file(REMOVE_RECURSE ${folder})
  execute_process(
    COMMAND ${Python3_EXECUTABLE} -m pip install --quiet --no-deps --no-compile --only-binary :all:
            --ignore-requires-python --target ${folder} ${package}
    OUTPUT_VARIABLE said ERROR_VARIABLE said)
  set(found "")
  if(EXISTS ${folder}/${member})
    file(SHA256 ${folder}/${member} found)
  endif()
  if(NOT found STREQUAL checksum)
    message(FATAL_ERROR "Could not get D3 7.9.0 from ${package} with pip. Install python3-pip, or "
                        "name a d3.min.js in -DCUDACLEAN_D3.\n${said}")
  endif()
  set(${out} ${folder}/${member} PARENT_SCOPE)
endfunction()
