# Runs at installation: copies the manual from `sources` to `manual`, under the prefix. It keeps the
# layout of the repository and brings each file that a page links to, so that every link works.
cmake_path(ABSOLUTE_PATH manual BASE_DIRECTORY "${CMAKE_INSTALL_PREFIX}/")
file(GLOB pages RELATIVE "${sources}" "${sources}/README.md" "${sources}/CHANGELOG.md"
  "${sources}/CONTRIBUTING.md" "${sources}/SECURITY.md")
file(GLOB_RECURSE files RELATIVE "${sources}" "${sources}/docs/*")
list(FILTER files EXCLUDE REGEX "/(\\.|__pycache__/)")
list(APPEND files ${pages})

set(pages ${files})
list(FILTER pages INCLUDE REGEX "\\.md$")
foreach(page IN LISTS pages)
  file(READ "${sources}/${page}" text)
  # A bracket would keep CMake from splitting the list of matches.
  string(REPLACE "](" "<link>" text "${text}")
  string(REGEX MATCHALL "<link>[A-Za-z0-9_./-]+" links "${text}")
  foreach(link IN LISTS links)
    string(REPLACE "<link>" "" link "${link}")
    cmake_path(REPLACE_FILENAME page "${link}" OUTPUT_VARIABLE target)
    cmake_path(NORMAL_PATH target)
    if(EXISTS "${sources}/${target}" AND NOT IS_DIRECTORY "${sources}/${target}")
      list(APPEND files "${target}")
    endif()
  endforeach()
endforeach()

list(REMOVE_DUPLICATES files)
foreach(name IN LISTS files)
  cmake_path(GET name PARENT_PATH folder)
  cmake_path(APPEND manual ${folder} OUTPUT_VARIABLE folder)
  file(INSTALL "${sources}/${name}" DESTINATION "${folder}" NO_SOURCE_PERMISSIONS)
endforeach()
