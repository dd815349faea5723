# Gathers the notices of what is compiled in or shipped, in the folder CUDACLEAN_NOTICES.

set(CUDACLEAN_NOTICES ${PROJECT_BINARY_DIR}/licenses)
file(REMOVE_RECURSE ${CUDACLEAN_NOTICES})

# NVIDIA's headers ask for their opening comments to be passed on.
foreach(name cuda nvml)
  get_target_property(folder nvidia::${name}_headers INTERFACE_INCLUDE_DIRECTORIES)
  file(READ ${folder}/${name}.h text LIMIT 16384)
  string(FIND "${text}" "*/" end)
  string(SUBSTRING "${text}" 0 ${end} text)
  file(WRITE ${CUDACLEAN_NOTICES}/nvidia/${name}.h.txt "${text}*/\n")
endforeach()

# A system library's, from where Debian or Fedora keeps it.
function(cudaclean_system_notice name debian_package)
  file(GLOB found /usr/share/doc/${debian_package}/copyright /usr/share/licenses/${name}/*
    /usr/share/licenses/${name}-devel/*)
  if(found)
    file(COPY ${found} DESTINATION ${CUDACLEAN_NOTICES}/${name} FOLLOW_SYMLINK_CHAIN)
  else()
    message(STATUS "No notice was found for ${name}. To pass this build on, use CUDACLEAN_LIBRARIES=pinned")
  endif()
endfunction()

if(CUDACLEAN_PINNED)
  file(COPY ${CUDACLEAN_PINNED}/licenses/ DESTINATION ${CUDACLEAN_NOTICES})
else()
  cudaclean_system_notice(fmt libfmt-dev)
  cudaclean_system_notice(spdlog libspdlog-dev)
  if(CUDACLEAN_TOOLS)
    cudaclean_system_notice(cli11 libcli11-dev)
    cudaclean_system_notice(json nlohmann-json3-dev)
  endif()
endif()
