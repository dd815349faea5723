# Runs in CPack, and lays the files of the .deb out as Debian does.
if(NOT CPACK_GENERATOR STREQUAL "DEB")
  return()
endif()

file(GLOB pages ${CPACK_TEMPORARY_DIRECTORY}/usr/share/man/man1/*.1)
if(pages)
  execute_process(COMMAND gzip --best --no-name ${pages} COMMAND_ERROR_IS_FATAL ANY)
endif()

# Under /usr, Debian's zsh looks for completions in a folder of another name.
set(zsh ${CPACK_TEMPORARY_DIRECTORY}/usr/share/zsh)
if(EXISTS ${zsh}/site-functions)
  file(RENAME ${zsh}/site-functions ${zsh}/vendor-completions)
endif()
