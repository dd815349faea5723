// Which holders `reap` may end.
#pragma once

#include <string>
#include <vector>

#include "diagnose/diagnosis.h"

namespace cudaclean {

struct ReapRequest {
  std::vector<int> pids;  // if any: only these, and "unsure" ones too
  std::string gpu;
};

struct ReapPlan {
  std::vector<Holder> targets;
  std::vector<Holder> unsure;         // left alone
  std::vector<std::string> refusals;  // of PIDs that were asked for
};

ReapPlan plan_reap(const Snapshot& snapshot, const std::vector<Holder>& holders,
                   const ReapRequest& request);

}  // namespace cudaclean
