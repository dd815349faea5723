add_subdirectory(common)

# The bookkeeping, which needs no driver and so is tested on its own.
set(tables ledger/file.cpp ledger/sums.cpp ledger/writer.cpp stacks/table.cpp steps/floor.cpp
  support/log.cpp
  tensors/failures.cpp tensors/keeper_records.cpp tensors/ring.cpp tensors/tables.cpp
  tracking/allocations.cpp tracking/array_size.cpp tracking/tables.cpp
  tracking/contexts.cpp tracking/virtual_memory.cpp)
add_library(cudaclean_tables STATIC ${tables})
target_include_directories(cudaclean_tables PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(cudaclean_tables PUBLIC cudaclean_common nvidia::cuda_headers)
# For this file alone: the pinned headers have an unwind.h that would hide the compiler's.
set_source_files_properties(support/log.cpp PROPERTIES
  INCLUDE_DIRECTORIES $<TARGET_PROPERTY:libraries::spdlog,INTERFACE_INCLUDE_DIRECTORIES>
  COMPILE_DEFINITIONS $<TARGET_PROPERTY:libraries::spdlog,INTERFACE_COMPILE_DEFINITIONS>)
set_property(SOURCE support/log.cpp APPEND PROPERTY COMPILE_DEFINITIONS FMT_HEADER_ONLY)

# The rest, as objects, which tests/checked/ links a second time.
file(GLOB rest CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*.cpp)
list(FILTER rest EXCLUDE REGEX "^common/")
list(REMOVE_ITEM rest ${tables})

# The job's Python may not have our package, so the shim carries the search for keepers.
set(SOURCES "")
foreach(name _pause _notebook _arrays _edges _reach _roots _keepers _in_job)
  set(file ${PROJECT_SOURCE_DIR}/tools/python/cudaclean/${name}.py)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(READ ${file} text)
  string(APPEND SOURCES "\"\\f${name}\\n\" R\"cudaclean(${text})cudaclean\"\n")
endforeach()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS keepers/load.py)
file(READ keepers/load.py LOADER)
configure_file(keepers/sources.cpp.in sources.cpp @ONLY)
list(APPEND rest ${CMAKE_CURRENT_BINARY_DIR}/sources.cpp)

add_library(cudaclean_objects OBJECT ${rest})
target_link_libraries(cudaclean_objects PUBLIC cudaclean_tables Threads::Threads ${CMAKE_DL_LIBS})
target_compile_options(cudaclean_objects PRIVATE -Wno-deprecated-declarations)
set_property(TARGET cudaclean_objects PROPERTY INTERFACE_LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
# It needs glibc and nothing else, and shows the program no C++ symbol.
target_link_options(cudaclean_objects INTERFACE -static-libstdc++ -static-libgcc
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:--exclude-libs,ALL
  LINKER:--gc-sections LINKER:--as-needed LINKER:-z,now LINKER:-z,defs LINKER:-z,nodelete)

add_library(cudaclean_shim SHARED)
target_link_libraries(cudaclean_shim PRIVATE cudaclean_objects)
set_target_properties(cudaclean_shim PROPERTIES OUTPUT_NAME cudaclean)

# Few translation units: most of a file's time goes into the same headers. The hooks redefine what
# the rest calls, and tests/checked/ intercepts the calls into the third group.
file(GLOB hooks hooks/*.cpp)
set_source_files_properties(${tables} ${rest} PROPERTIES UNITY_GROUP rest)
set_source_files_properties(${hooks} PROPERTIES UNITY_GROUP hooks)
set_source_files_properties(driver/driver.cpp stacks/native.cpp support/next_symbol.cpp
  PROPERTIES UNITY_GROUP outward)
set_target_properties(cudaclean_tables cudaclean_objects PROPERTIES UNITY_BUILD_MODE GROUP)

foreach(target cudaclean_common cudaclean_tables cudaclean_objects)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0
    CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  # Initial-exec thread-locals never call the loader, which makes them safe in signal handlers.
  target_compile_options(${target} PRIVATE
    -ffunction-sections -fdata-sections -ftls-model=initial-exec)
  # Wide copies of fields that were just written one by one stall the processor.
  target_compile_options(${target} PRIVATE -fno-tree-vectorize -fno-plt)
endforeach()

# A sanitizer runs these while it starts, or on its own thread, where instrumented code cannot run.
# python_shutdown.cpp reads another thread's stack, red zones and all.
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize=")
  set_source_files_properties(hooks/asan.cpp hooks/dlsym.cpp hooks/libc.cpp hooks/table.cpp
    ending/signals.cpp
    ending/ending.cpp ending/exit_handlers.cpp ending/faults.cpp ending/hold.cpp ending/relays.cpp
    ending/python_shutdown.cpp ending/thread_position.cpp support/next_symbol.cpp
    support/own_stack.cpp
    PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize=all")
endif()
