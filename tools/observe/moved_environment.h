// A process that gives itself a title overwrites /proc/PID/environ, but keeps a copy for itself.
#pragma once

#include <string>

#include "files.h"

namespace cudaclean {

// Reads that copy from the process's memory, by the C library's `environ`. `thread` is a folder of
// /proc. A zero ends each entry, and long ones are cut. Empty if we may not, or cannot.
std::string read_moved_environment(const Descriptor& thread);

}  // namespace cudaclean
