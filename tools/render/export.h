// A process's memory in the formats of other tools.
#pragma once

#include "memory/timeline.h"

namespace cudaclean {

// As torch.cuda.memory._dump_snapshot() writes it.
std::string pytorch_snapshot(const Ledger& ledger, const Timeline& timeline);

// A Profile message of pprof's profile.proto. The ledger's own stacks must be resolved.
std::string pprof_profile(const Profile& profile);

}  // namespace cudaclean
