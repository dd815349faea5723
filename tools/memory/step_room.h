// How much larger or smaller a step can be.
#pragma once

#include "memory/profile.h"

namespace cudaclean {

// What a context takes, which is in no ledger.
inline uint64_t context_allowance(const LedgerGpu& gpu) {
  return std::min<uint64_t>(gpu.total_bytes / 16, 768U << 20);
}

// Both are empty unless a whole step has run, on the process's only GPU.
// With that GPU to itself:
std::optional<StepRoom> step_room(const Profile& profile);
// At its failure, when its tensors could have had `usable` bytes:
std::optional<StepRoom> step_room(const Profile& profile, const ledger::OutOfMemory& oom,
                                  uint64_t usable);

}  // namespace cudaclean
