// Carries what ledgers say into the history.
#pragma once

#include "history/entry.h"
#include "observe/snapshot.h"

namespace cudaclean {

// With the cause, if it ran out of memory.
Entry whole_entry_of(const Ledger& ledger);

struct ToSave {
  std::string ledger;  // the path of one of our own
  bool has_ended = false;
  std::optional<int> wait_status{};
};

// Into the folder that the process chose, unless one is given. It may hang with that folder.
// Throws std::runtime_error, which says why.
void save_to_history(const ToSave& process, const std::optional<std::string>& folder = {});

// The same in a child, for which we wait only so long. Returns why it failed, if it did.
std::string save_in_time(const std::vector<ToSave>& processes, std::chrono::nanoseconds limit);

// For the timer and Slurm's epilog. Root saves each user's, or that one's, as that user.
void save_ended_ledgers(const Snapshot& snapshot, std::optional<uid_t> only = {});

}  // namespace cudaclean
