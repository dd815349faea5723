// Which processes were one job. Pure functions of values.
#pragma once

#include <span>

#include "history/entry.h"

namespace cudaclean {

struct PastJob {
  // The one that failed first comes first, then the others that failed, then the rest by rank.
  std::vector<const Entry*> processes;
  uint64_t started_ns = 0;
  uint64_t seen_ns = 0;
  uint64_t peak_bytes = 0;  // of its largest process

  const Entry& first() const { return *processes.front(); }
  const Entry* first_to_run_out() const;  // null if none did
  size_t still_running() const;
};

// The latest to end comes first.
std::vector<PastJob> jobs_of(std::span<const Entry> entries);

}  // namespace cudaclean
