// Every byte that NVML charges to a process, which is what nvidia-smi shows.
#pragma once

#include "memory/profile.h"

namespace cudaclean {

struct AccountRow {
  enum class What {
    kTensors,
    kUnusedReserve,
    kLibrary,
    kOwnCalls,
    kContext,
    kNotCharged  // negative: managed memory on the host, or what was taken since NVML was read
  };
  What what;
  int64_t bytes = 0;
  std::string library{};
  bool is_unseen_pool = false;
};

// The rows add up to `charged`. Only the context's may be 0.
std::vector<AccountRow> account_of(const Profile& profile, uint64_t charged);

}  // namespace cudaclean
