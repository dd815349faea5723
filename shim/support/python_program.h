// Allocates nothing.
#pragma once

#include "files.h"

namespace cudaclean {

// The name of the process's executable, whatever title it has given itself.
inline std::string_view program_name(int pid, std::span<char> buffer) {
  std::string_view path = read_link(ShortText("/proc/", pid, "/exe").c_str(), buffer);
  path.remove_prefix(path.rfind('/') + 1);
  return path;
}

inline bool is_python_program(int pid) {
  char buffer[1024];
  const std::string_view name = program_name(pid, buffer);
  return name.starts_with("python") || name.starts_with("platform-python");
}

}  // namespace cudaclean
