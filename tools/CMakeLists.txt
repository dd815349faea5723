# One translation unit for each folder: most of a file's time goes into the same few headers.
add_library(cudaclean_tools STATIC)
set_target_properties(cudaclean_tools PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
foreach(folder observe diagnose act render job metrics)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  target_sources(cudaclean_tools PRIVATE ${sources})
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${folder})
endforeach()
# Its using-directive must not reach other files.
set_source_files_properties(observe/ledger_reader.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(cudaclean_tools PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(cudaclean_tools PUBLIC cudaclean_common libraries::tools
  nvidia::cuda_headers nvidia::nvml_headers Threads::Threads ${CMAKE_DL_LIBS})

include(${PROJECT_SOURCE_DIR}/scripts/cmake/ChartLibrary.cmake)

# Joins the report's page into one text, and compiles that into `target`.
function(cudaclean_embed_page target)
  cudaclean_find_d3(d3)
  set(folder ${CMAKE_CURRENT_SOURCE_DIR}/render/page)
  set(scripts ${folder}/common.js ${folder}/timeline.js ${folder}/flame.js ${folder}/page.js)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS
    ${d3} ${folder}/page.html ${folder}/page.css ${scripts})
  file(READ ${d3} D3)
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
target_link_libraries(cudaclean PRIVATE cudaclean_tools libraries::cli11)
set_property(SOURCE commands/main.cpp PROPERTY COMPILE_DEFINITIONS CUDACLEAN_VERSION="${PROJECT_VERSION}")
# The tools wait for the kernel, not for their own code, and -O3 doubles the time to build them.
foreach(target cudaclean_tools cudaclean)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
endforeach()

# One program under two names.
add_custom_command(TARGET cudaclean POST_BUILD COMMAND ${CMAKE_COMMAND} -E create_symlink
  cudaclean $<TARGET_FILE_DIR:cudaclean>/cudaclean-inspect)
