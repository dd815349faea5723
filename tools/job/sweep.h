// Ends what is left of a job: the descendants of the calling process.
#pragma once

#include "job/supervise.h"
#include "patience.h"

namespace cudaclean {

// All of these need can_see_processes().
bool has_holder_in_group(int group);
bool has_holder();

// For each process of a job that has just been told to end.
std::vector<Patience> patience_with_job(std::chrono::nanoseconds grace);

// Ends the holders, and the command with its process group unless `command` is 0. Returns those,
// and all that it left.
std::vector<Survivor> sweep_job(int command, const std::string& tag,
                                std::chrono::nanoseconds grace);

}  // namespace cudaclean
