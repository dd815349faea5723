// The process that is the job's parent. It adopts the job's orphans, so that its descendants are
// the job, and has a session of its own, so that it outlives a SIGKILL to the supervisor's group.
#pragma once

#include "job/signals.h"
#include "job/supervise.h"

namespace cudaclean {

// A process that outlives the command without the GPU may be a rank that has not got that far yet.
// The keeper stays behind to see, for this long at most.
inline constexpr std::chrono::minutes kWatchForLateHolders(5);

// Call in a new fork of the supervisor. The request has its tag and its whole extra environment.
[[noreturn]] void keep_job(const JobRequest& request, const JobSignals& signals,
                           Channel supervisor);

}  // namespace cudaclean
