// Which processes are a job's, and which of those may be ended.
#pragma once

#include <vector>

#include "observe/tasks.h"

namespace cudaclean {

// The living processes below `ancestor`, in whatever session.
std::vector<int> descendants_of(const Tasks& tasks, int ancestor);

inline bool holds_gpu(const Task& task) { return task.holds() || task.listed_by_nvml; }

// Holders go, and while the command lives, so do it and its process group. `command` is null once
// it is over. protection_of() overrules this.
bool goes_with_the_job(const Task& member, const Task* command);

}  // namespace cudaclean
