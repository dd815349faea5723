// Ends what is left of a job: the descendants of the calling process.
#pragma once

#include "job/supervise.h"

namespace cudaclean {

struct SweepRequest {
  std::string tag;
  int command = 0;  // if it still runs, and is to be ended
  int group = 0;    // if the user's time is up: the command's process group, which then goes too
  EndingOptions options;
  bool any_left = true;  // if not, there is only memory to wait for
  std::chrono::nanoseconds release_wait{};
  std::function<bool()> stops_waiting = [] { return false; };
};

// Both of these need can_see_processes().
bool has_holder();

// Ends the holders, and what the request names, and waits for the job's memory. Returns those that
// it ended, and all that it left.
std::vector<Survivor> sweep_job(const SweepRequest& request);

}  // namespace cudaclean
