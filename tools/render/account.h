// What NVML charges to a process, row by row.
#pragma once

#include "memory/profile.h"
#include "render/json.h"

namespace cudaclean {

// Empty, and null, where NVML has no figure for it, as when it has ended.
std::string render_account(const Snapshot& snapshot, const Profile& profile);
Json account_json(const Snapshot& snapshot, const Profile& profile);

}  // namespace cudaclean
