// Threads of ours. Each counts against the job's limit on tasks.
#pragma once

#include <cstdint>

namespace cudaclean {

// A detached thread that takes none of the program's signals.
bool start_own_thread(void* (*run)(void*), void* argument = nullptr);

// The lower of `ulimit -u` and the cgroups' pids.max. Allocates nothing.
uint64_t task_limit();

}  // namespace cudaclean
