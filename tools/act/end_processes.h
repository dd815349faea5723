// TERM, the grace period, then KILL.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "act/process_handle.h"
#include "diagnose/outcome.h"

namespace cudaclean {

inline constexpr std::chrono::seconds kDefaultGrace(10);

// One outcome for each process, in order. One that is writing a file gets to finish before each
// signal, for kLongestWaitForWrites at most.
std::vector<Outcome> end_processes(const std::vector<ProcessHandle>& processes,
                                   std::chrono::nanoseconds grace);

}  // namespace cudaclean
