// Whether a process may be in the middle of a checkpoint. Shared with the tools; allocates nothing.
#pragma once

#include <chrono>

namespace cudaclean {

// The longest that an ending waits for a file to be finished.
inline constexpr std::chrono::seconds kLongestWaitForWrites(60);

// True if the process has a regular file open for writing that changed in the last few seconds.
// Logs do not count (its standard streams, and files opened to append), nor does shared memory.
bool is_writing_a_file(int pid);

}  // namespace cudaclean
