// Allocates nothing.
#pragma once

#include "files.h"

namespace cudaclean {

// Whether the process is the Python interpreter itself, whatever title it has given itself.
inline bool is_python_program(int pid) {
  char buffer[1024];
  std::string_view path = read_link(ShortText("/proc/", pid, "/exe").c_str(), buffer);
  path.remove_prefix(path.rfind('/') + 1);
  return path.starts_with("python") || path.starts_with("platform-python");
}

}  // namespace cudaclean
