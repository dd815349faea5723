// The verdict of `cudaclean check` on the ledgers of one job.
#pragma once

#include <chrono>
#include <optional>
#include <set>
#include <span>

#include "check/baseline.h"
#include "check/peak.h"
#include "check/suppressions.h"
#include "finding/finding.h"

namespace cudaclean {

struct CheckRules {
  bool strict = false;
  std::optional<uint64_t> max_peak;
  std::optional<std::chrono::nanoseconds> warm_up;
  std::optional<uint64_t> min_growth_bytes;
  bool command_failed = false;  // only then is running out of memory a finding
  std::vector<Suppression> suppressions;
  std::optional<Baseline> baseline;
  std::optional<uint64_t> slack_bytes;  // allowed on top of each figure of the baseline
};

// The commands of the processes that still held the GPU when the command was over, by PID.
using Survivors = std::map<int, std::string>;

// What one process's tensors are for.
struct TensorUse {
  Roles at_end;
  Roles at_peak;
  std::optional<StepRoom> step;
};

struct CheckReport {
  std::vector<Finding> findings;
  std::vector<Finding> warnings;
  std::vector<Finding> known;  // within the baseline
  std::vector<Finding> suppressed;
  std::vector<Suppression> unused_suppressions;
  std::vector<int> incomplete;  // the PIDs whose ledgers are
  std::set<const PoolRow*> unseen_pools;
  bool tensors_were_off = true;  // in every process that has such a pool, by the user's choice
  Peak peak;
  std::map<const Ledger*, Peak> peaks;  // each process's own
  uint64_t tensor_bytes = 0;            // alive at the end
  uint64_t cached_bytes = 0;            // all else that frameworks and libraries kept on GPUs
  uint64_t pinned_bytes = 0;            // and in the host's memory
  std::map<const Ledger*, TensorUse> uses;
};

// The ledgers' own stacks must be resolved. Those of the findings may not be yet.
CheckReport judge_job(std::span<const Ledger> ledgers, const Survivors& survivors,
                      const CheckRules& rules, const SourceText& source_text);

}  // namespace cudaclean
