// What /proc shows of where a process came from.
#pragma once

#include <optional>
#include <string>

#include "observe/snapshot.h"

namespace cudaclean {

bool is_fork_of(const Task& child, const Task* parent);

// Follows forks upwards for as long as the parent also holds device files. Stops at one that has a
// context of its own.
const Task& eldest_heir(const Snapshot& snapshot, const Task& task);

// The ended process that this one was forked from after CUDA came up; null if no ledger tells.
const Process* ended_origin(const Snapshot& snapshot, const Task& task);

// What suggests that a forked process was meant to outlive its parent.
std::optional<std::string> sign_of_detaching(const Snapshot& snapshot, const Task& task,
                                             const Process* origin);

// Its parent is not the process that started it.
bool was_adopted(const Snapshot& snapshot, const Task& task);

// A torchrun rank or a multiprocessing worker whose launcher is gone.
struct Orphan {
  std::string proof;
  std::string doubt;  // empty if there is none
};
std::optional<Orphan> as_orphaned_worker(const Snapshot& snapshot, const Task& task);

}  // namespace cudaclean
