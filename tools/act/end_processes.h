// TERM, the grace period, then KILL.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "act/process_handle.h"
#include "diagnose/outcome.h"
#include "observe/snapshot.h"

namespace cudaclean {

inline constexpr std::chrono::seconds kDefaultGrace(10);

struct Victim {
  ProcessHandle process;
  bool handles_term = false;  // so TERM asks it to stop, and cuts nothing short

  // Nothing if it has ended. The task must have its details.
  static std::optional<Victim> of(const Snapshot& snapshot, const Task& task);
};

// One outcome for each process, in order. One that is writing a checkpoint gets to finish before
// each signal; see Patience.
std::vector<Outcome> end_processes(const std::vector<Victim>& victims,
                                   std::chrono::nanoseconds grace);

}  // namespace cudaclean
