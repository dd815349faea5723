// Finds processes that may have ended: in the ledgers, and in the history.
#pragma once

#include "history/jobs.h"
#include "observe/snapshot.h"

namespace cudaclean {

// One for each process, running ones too; of one user, if that is given.
std::vector<Entry> recall_entries(Snapshot& snapshot, std::optional<uid_t> user = {});

// Of our own job that last ran out of memory, the process that did so first.
std::optional<Entry> latest_failure(Snapshot& snapshot);

// The latest process with that PID in the history.
std::optional<Entry> saved_entry(Snapshot& snapshot, int pid);

// The same among the snapshot's ledgers; null if there is none.
Ledger* latest_ledger(Snapshot& snapshot, int pid);

// Adds the history's copy to the snapshot if it needs that, which moves the other ledgers. Null if
// there is none.
Ledger* recall_ledger(Snapshot& snapshot, const Entry& entry);

// As that, but it throws with the reason. With no PID, the ledger is of the latest failure.
Ledger& need_ledger(Snapshot& snapshot, std::optional<int> pid);

}  // namespace cudaclean
