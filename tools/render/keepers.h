// Which variables kept a process's tensors at the latest search.
#pragma once

#include "memory/profile.h"
#include "render/json.h"

namespace cudaclean {

std::string render_keepers(const Profile& profile);
Json keepers_json(const Profile& profile);

}  // namespace cudaclean
