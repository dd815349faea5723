# NVIDIA's headers, from a toolkit that is new enough or else from NVIDIA's own Python packages.
# Defines the header-only targets nvidia::cuda_headers and nvidia::nvml_headers.

find_package(Python3 COMPONENTS Interpreter)

# Unpacks the given pinned packages under the build folder, once, and sets `out` to where they are.
function(cudaclean_fetch_nvidia_packages out name)
  set(folder ${PROJECT_BINARY_DIR}/nvidia/${name})
  if(NOT EXISTS ${folder}/complete)
    message(STATUS "Fetching ${ARGN}")
    file(REMOVE_RECURSE ${folder})
    execute_process(
      COMMAND ${Python3_EXECUTABLE} -m pip install --quiet --no-deps --target ${folder} ${ARGN}
      RESULT_VARIABLE failed OUTPUT_VARIABLE said ERROR_VARIABLE said)
    if(failed)
      message(FATAL_ERROR "Could not fetch ${ARGN} with pip. Install python3-pip, or name a folder "
                          "with NVIDIA's headers in -DCUDACLEAN_NVIDIA_INCLUDE.\n${said}")
    endif()
    file(TOUCH ${folder}/complete)
  endif()
  set(${out} ${folder} PARENT_SCOPE)
endfunction()

set(CUDACLEAN_NVIDIA_INCLUDE "" CACHE PATH "A folder with the headers of CUDA 13, nvml.h among them")
option(CUDACLEAN_USE_TOOLKIT "Take NVIDIA's headers from an installed toolkit if it has them" ON)

# Defines `target` for the first `header` in which `version_pattern` matches a line.
function(cudaclean_nvidia_headers target header version_pattern package)
  set(candidates ${CUDACLEAN_NVIDIA_INCLUDE})
  if(CUDACLEAN_USE_TOOLKIT)
    list(APPEND candidates $ENV{CUDA_HOME}/include /usr/local/cuda/include)
  endif()
  foreach(prefix IN LISTS CMAKE_PREFIX_PATH)
    list(APPEND candidates ${prefix}/nvidia/cu13/include)
  endforeach()
  set(found "")
  foreach(candidate IN LISTS candidates)
    if(NOT found AND EXISTS ${candidate}/${header})
      file(STRINGS ${candidate}/${header} matches REGEX "${version_pattern}")
      if(matches)
        set(found ${candidate})
      endif()
    endif()
  endforeach()
  if(NOT found)
    cudaclean_fetch_nvidia_packages(folder ${target} ${package})
    set(found ${folder}/nvidia/cu13/include)
  endif()
  message(STATUS "Using ${found}/${header}")
  add_library(nvidia::${target} INTERFACE IMPORTED GLOBAL)
  target_include_directories(nvidia::${target} INTERFACE ${found})
endfunction()

cudaclean_nvidia_headers(cuda_headers cuda.h "define CUDA_VERSION +13" nvidia-cuda-runtime==13.0.96)
cudaclean_nvidia_headers(nvml_headers nvml.h "define NVML_API_VERSION +13" nvidia-nvml-dev==13.0.87)
