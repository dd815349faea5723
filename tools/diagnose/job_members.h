// Which processes are a job's.
#pragma once

#include <vector>

#include "observe/tasks.h"

namespace cudaclean {

bool descends_from(const Tasks& tasks, const Task* task, int ancestor);

// The living processes below `ancestor`, in whatever session.
std::vector<int> descendants_of(const Tasks& tasks, int ancestor);

}  // namespace cudaclean
