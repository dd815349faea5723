# Built by scripts/fuzz.sh, with Clang. Only the parsers are compiled, which keeps that quick.
set(product ${PROJECT_SOURCE_DIR})
add_executable(fuzz EXCLUDE_FROM_ALL parsers.cpp
  ${product}/shim/common/launchers.cpp
  ${product}/shim/common/proc_text.cpp
  ${product}/shim/common/units.cpp
  ${product}/shim/orphans/note.cpp
  ${product}/tools/check/baseline.cpp
  ${product}/tools/memory/growth.cpp
  ${product}/tools/check/job_peak.cpp
  ${product}/tools/check/json_file.cpp
  ${product}/tools/check/line_pairs.cpp
  ${product}/tools/check/peak.cpp
  ${product}/tools/check/peak_change.cpp
  ${product}/tools/check/stored_peak.cpp
  ${product}/tools/history/entry.cpp
  ${product}/tools/history/jobs.cpp
  ${product}/tools/holders/phrases.cpp
  ${product}/tools/memory/why_out_of_memory.cpp
  ${product}/tools/check/suppressions.cpp
  ${product}/tools/memory/harness.cpp
  ${product}/tools/memory/keepers.cpp
  ${product}/tools/memory/loops.cpp
  ${product}/tools/memory/memory_findings.cpp
  ${product}/tools/memory/profile.cpp
  ${product}/tools/memory/roles.cpp
  ${product}/tools/memory/step_room.cpp
  ${product}/tools/memory/timeline.cpp
  ${product}/tools/observe/own_code.cpp
  ${product}/tools/observe/ledger_reader.cpp
  ${product}/tools/observe/moved_environment.cpp
  ${product}/tools/observe/ledger.cpp
  ${product}/tools/observe/process_details.cpp
  ${product}/tools/observe/tensor_reader.cpp
  ${product}/tools/observe/user_file.cpp
  ${product}/tools/render/text.cpp)
target_include_directories(fuzz PRIVATE ${product}/shim ${product}/shim/common ${product}/tools)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
target_link_libraries(fuzz PRIVATE fmt::fmt nlohmann_json::nlohmann_json elf)
set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
target_compile_options(fuzz PRIVATE ${sanitizers} -O1 -g1 -D_GLIBCXX_ASSERTIONS)
target_link_options(fuzz PRIVATE ${sanitizers})
