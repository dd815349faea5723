// The lines that explain a call that ran out of memory. The shim prints them under its own.
#pragma once

#include "diagnose/diagnosis.h"

namespace cudaclean {

// The sites that render_own_share() names, if their stacks are resolved.
std::vector<const ledger::Site*> largest_sites(const Process& process, uint8_t gpu);

// The line that asked, and the lines that hold the most on that GPU.
std::string render_own_share(const Process& process, const ledger::Failure& failure);

// Who else holds the GPU with this UUID, and what `reap` could free.
std::string render_other_holders(const Snapshot& snapshot, const std::vector<Holder>& holders,
                                 int pid, const std::string& uuid);

}  // namespace cudaclean
