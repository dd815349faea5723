// The snapshot from which holders are judged.
#pragma once

#include "observe/snapshot.h"

namespace cudaclean {

// After this long without an answer, users are told that NVML is starting.
inline constexpr std::chrono::seconds kNvmlsMoment(2);

// As observe(), with who keeps each GPU busy, and since when processes have been dying. If a holder
// would count as abandoned with no word of how its launcher ended, it also watches whether that
// one's job is at work, which takes half a second.
Snapshot survey(const Scope& scope = {});
// With what NVML has just answered, or with none of its figures.
Snapshot survey(const Scope& scope, Nvml nvml);

// The kernel does not tell since when a process has been dying, so the first look at one leaves a
// note for the later ones. This fills in Snapshot::dying_since_ns.
void time_the_dying(Snapshot& snapshot);

}  // namespace cudaclean
