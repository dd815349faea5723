// Whose device files a forked process has.
#pragma once

#include "observe/snapshot.h"

namespace cudaclean {

bool is_fork_of(const Task& child, const Task* parent);

// Follows forks upwards for as long as the parent also holds device files. Stops at one that has a
// context of its own.
const Task& eldest_heir(const Snapshot& snapshot, const Task& task);

// The ended process that this one was forked from after CUDA came up; null if no ledger tells.
const Process* ended_origin(const Snapshot& snapshot, const Task& task);

// Whether a living process's ledger shows memory that this one exported.
bool has_an_importer(const Snapshot& snapshot, const Process& exporter);

}  // namespace cudaclean
