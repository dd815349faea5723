// Carries out a reap plan, and sees what came back.
#pragma once

#include <optional>

#include "act/end_processes.h"
#include "diagnose/reap_plan.h"

namespace cudaclean {

struct ReapResult {
  std::vector<Outcome> outcomes;        // one for each target of the plan
  std::optional<uint64_t> freed_bytes;  // by NVML, or else by the ledgers
  std::vector<int> still_holding;       // targets that live on, and heirs of those that ended
};

ReapResult reap(const Snapshot& before, const ReapPlan& plan, std::chrono::nanoseconds grace);

}  // namespace cudaclean
