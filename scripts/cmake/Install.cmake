# What is installed, and the packages. The component `core` is in every installation; `system` adds
# to it outside a wheel, and `wheel` inside.

install(TARGETS cudaclean_shim LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT core)
install(FILES shim/cudaclean.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR} COMPONENT core)
install(CODE "set(libraries \"${CMAKE_INSTALL_LIBDIR}\")
  include(\"${CMAKE_CURRENT_LIST_DIR}/refresh_loader.cmake\")" COMPONENT system)
install(DIRECTORY ${CUDACLEAN_NOTICES} DESTINATION ${CMAKE_INSTALL_DOCDIR} COMPONENT core)
if(NOT CUDACLEAN_TOOLS)
  return()
endif()

install(TARGETS cudaclean RUNTIME DESTINATION ${CMAKE_INSTALL_BINDIR} COMPONENT core)
install(PROGRAMS $<TARGET_FILE_DIR:cudaclean>/cudaclean-inspect
  DESTINATION ${CMAKE_INSTALL_BINDIR} COMPONENT system)
install(DIRECTORY tools/cluster/ DESTINATION ${CMAKE_INSTALL_DATADIR}/cudaclean
  USE_SOURCE_PERMISSIONS COMPONENT core)
install(CODE "set(sources \"${PROJECT_SOURCE_DIR}\")
  set(manual \"${CMAKE_INSTALL_DOCDIR}\")
  include(\"${CMAKE_CURRENT_LIST_DIR}/install_manual.cmake\")" COMPONENT core)

# For what other programs look for under the prefix. A wheel puts it under the environment's, in
# `wheel_folder`, and not inside the Python package. The other arguments are those of install().
function(cudaclean_install_in_prefix folder wheel_folder)
  install(${ARGN} DESTINATION ${folder} COMPONENT system)
  if(SKBUILD)
    install(${ARGN} DESTINATION ${SKBUILD_DATA_DIR}/${wheel_folder} COMPONENT wheel EXCLUDE_FROM_ALL)
  endif()
endfunction()

cudaclean_install_in_prefix(lib/systemd/system lib/systemd/system DIRECTORY tools/systemd/)

if(CUDACLEAN_PINNED)
  set(private ${CMAKE_INSTALL_LIBDIR}/cudaclean)
  # By the names that are loaded, and as files: a wheel cannot hold links.
  foreach(name libunwind.so.8 libdw.so.1 libelf.so.1 libbz2.so.1.0 liblzma.so.5 libz.so.1 libzstd.so.1)
    file(REAL_PATH ${CUDACLEAN_PINNED}/lib/${name} library)
    install(FILES ${library} DESTINATION ${private} RENAME ${name} COMPONENT core)
  endforeach()
  file(RELATIVE_PATH from_program ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/cudaclean)
  set_target_properties(cudaclean PROPERTIES INSTALL_RPATH "$ORIGIN/${from_program}")
  # An RPATH, unlike a RUNPATH, holds against the LD_LIBRARY_PATH of a job.
  target_link_options(cudaclean PRIVATE LINKER:--disable-new-dtags)
else()
  set_target_properties(cudaclean PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
endif()

function(cudaclean_install_completion shell folder)
  set(script ${PROJECT_BINARY_DIR}/completion.${shell})
  add_custom_command(OUTPUT ${script} COMMAND cudaclean completion ${shell} > ${script} DEPENDS cudaclean)
  add_custom_target(completion_${shell} ALL DEPENDS ${script})
  foreach(name IN LISTS ARGN)
    cudaclean_install_in_prefix(${CMAKE_INSTALL_DATADIR}/${folder} share/${folder}
      FILES ${script} RENAME ${name})
  endforeach()
endfunction()

function(cudaclean_install_man_pages)
  set(pages ${PROJECT_BINARY_DIR}/man/man1)
  # The folder is emptied first, so that the page of a command that is gone is not installed.
  add_custom_command(OUTPUT ${pages}/cudaclean.1 COMMAND ${CMAKE_COMMAND} -E rm -rf ${pages}
    COMMAND cudaclean write-man-pages ${pages} DEPENDS cudaclean VERBATIM)
  add_custom_target(man_pages ALL DEPENDS ${pages}/cudaclean.1)
  cudaclean_install_in_prefix(${CMAKE_INSTALL_MANDIR} share/man DIRECTORY ${pages})
endfunction()

# The program itself writes these, and one that is built for another processor cannot run here.
if(NOT CMAKE_CROSSCOMPILING)
  cudaclean_install_man_pages()
  cudaclean_install_completion(bash bash-completion/completions cudaclean cudaclean-inspect)
  cudaclean_install_completion(fish fish/vendor_completions.d cudaclean.fish cudaclean-inspect.fish)
  cudaclean_install_completion(zsh zsh/site-functions _cudaclean)
endif()

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_DESCRIPTION "A library to preload into CUDA jobs, and the commands that go with it.")
set(CPACK_PACKAGE_CONTACT "The cudaclean developers")
set(CPACK_PACKAGE_FILE_NAME cudaclean-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION admin)
foreach(script postinst prerm postrm)
  list(APPEND CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${PROJECT_SOURCE_DIR}/scripts/debian/${script})
endforeach()
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/debian_layout.cmake)
set(CUDACLEAN_OLDEST_GLIBC "" CACHE STRING "The glibc of the compiler's sysroot, for the .deb")
if(CUDACLEAN_PINNED AND CUDACLEAN_OLDEST_GLIBC)
  set(CPACK_DEBIAN_PACKAGE_DEPENDS "libc6 (>= ${CUDACLEAN_OLDEST_GLIBC})")
else()
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS libunwind8)
endif()
include(CPack)
