// Allocates nothing.
#pragma once

#include "files.h"

namespace cudaclean {

// The name of the process's executable, whatever title it has given itself.
inline std::string_view program_name(int pid, std::span<char> buffer) {
  return file_name(read_link(ShortText("/proc/", pid, "/exe").c_str(), buffer));
}

inline bool is_python_program(int pid) {
  char buffer[1024];
  const std::string_view name = program_name(pid, buffer);
  return name.starts_with("python") || name.starts_with("platform-python");
}

}  // namespace cudaclean
