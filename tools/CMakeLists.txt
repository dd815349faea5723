include(${PROJECT_SOURCE_DIR}/scripts/cmake/EmbeddedLibraries.cmake)

# Few translation units: most of a file's time goes into the same headers and templates.
add_library(cudaclean_tools STATIC)
function(cudaclean_add_unit name)
  list(TRANSFORM ARGN APPEND /*.cpp)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  target_sources(cudaclean_tools PRIVATE ${sources})
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${name})
endfunction()
cudaclean_add_unit(looking observe holders doctor)
cudaclean_add_unit(judging memory check history)
cudaclean_add_unit(doing act render job metrics)
set_target_properties(cudaclean_tools PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
# Its using-directive must not reach other files, and it is the one that handles every record.
set_source_files_properties(observe/ledger_reader.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)
target_include_directories(cudaclean_tools PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(cudaclean_tools PUBLIC cudaclean_common libraries::tools
  nvidia::cuda_headers nvidia::nvml_headers Threads::Threads ${CMAKE_DL_LIBS}
  PRIVATE libraries::httplib)

# Joins the report's page into one text, and compiles that into `target`.
function(cudaclean_embed_page target)
  set(folder ${CMAKE_CURRENT_SOURCE_DIR}/render/page)
  set(scripts ${folder}/common.js ${folder}/chart.js ${folder}/timeline.js ${folder}/flame.js
    ${folder}/steps.js ${folder}/page.js)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS
    ${CUDACLEAN_CHART_FILES} ${folder}/page.html ${folder}/page.css ${scripts})
  set(D3 "")
  foreach(file IN LISTS CUDACLEAN_CHART_FILES)
    file(READ ${file} text)
    if(file MATCHES "/LICENSE$") # every report is a copy, so it carries the notices
      set(text "/*\n${text}*/")
    endif()
    string(APPEND D3 "${text}\n")
  endforeach()
  file(READ ${folder}/page.css STYLE)
  set(SCRIPT "")
  foreach(script IN LISTS scripts)
    file(READ ${script} text)
    string(APPEND SCRIPT "${text}")
  endforeach()
  file(READ ${folder}/page.html PAGE)
  string(CONFIGURE "${PAGE}" PAGE @ONLY)
  configure_file(${folder}/page.cpp.in page.cpp @ONLY)
  target_sources(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/page.cpp)
endfunction()
cudaclean_embed_page(cudaclean_tools)

file(GLOB commands CONFIGURE_DEPENDS commands/*.cpp)
add_executable(cudaclean ${commands})
set_target_properties(cudaclean PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_link_libraries(cudaclean PRIVATE cudaclean_tools libraries::cli11)
# It alone includes CLI11, so it compiles beside the others.
set_property(SOURCE commands/main.cpp PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
file(RELATIVE_PATH manual ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_DOCDIR})
target_compile_definitions(cudaclean PRIVATE CUDACLEAN_VERSION="${PROJECT_VERSION}"
  CUDACLEAN_SUMMARY="${PROJECT_DESCRIPTION}" CUDACLEAN_MANUAL_FROM_PROGRAM="${manual}")
# The tools wait for the kernel, not for their own code, and -O3 is far slower to build.
foreach(target cudaclean_tools cudaclean)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-Og> -fvisibility=hidden)
endforeach()

# One program under two names.
add_custom_command(TARGET cudaclean POST_BUILD COMMAND ${CMAKE_COMMAND} -E create_symlink
  cudaclean $<TARGET_FILE_DIR:cudaclean>/cudaclean-inspect)
