#include "act/reap.h"

#include <algorithm>
#include <set>

namespace cudaclean {
namespace {

std::optional<uint64_t> freed_by_nvml(const Nvml& before, const Nvml& after) {
  if (!before.fine() || !after.fine() || before.gpus.size() != after.gpus.size())
    return std::nullopt;
  uint64_t freed = 0;
  for (size_t index = 0; index < before.gpus.size(); ++index) {
    const uint64_t used = before.gpus[index].used_bytes;
    freed += used - std::min(used, after.gpus[index].used_bytes);
  }
  return freed;
}

std::optional<uint64_t> freed_by_ledgers(const ReapPlan& plan) {
  std::set<const Process*> ledgers;
  for (const Holder& target : plan.targets) ledgers.insert(target.memory_ledger());
  if (ledgers.contains(nullptr)) return std::nullopt;
  uint64_t freed = 0;
  for (const Process* process : ledgers)
    freed += process->has_active_context() ? process->total().live_bytes : 0;
  return freed;
}

}  // namespace

ReapResult reap(const Snapshot& before, const ReapPlan& plan, const EndingOptions& options) {
  std::vector<Victim> victims;
  victims.reserve(plan.targets.size());
  // Those in no tree were asked for together, as a Slurm job's or as one process's workers.
  for (const Holder& target : plan.targets)
    victims.push_back({target.task, target.tree.empty() ? 0 : target.tree.front()});
  ReapResult result;
  result.outcomes = end_processes(before, victims, options);

  const Snapshot after = observe({.ask_nvml = before.nvml.fine()});
  for (const Holder& holder : judge_holders(after)) {
    const ProcStat& now = holder.task->stat;
    const bool is_target_or_heir = std::ranges::any_of(plan.targets, [&](const Holder& target) {
      const ProcStat& then = target.task->stat;
      return (then.pid == now.pid && then.start_ticks == now.start_ticks) ||
             (holder.inherited && then.stack_start == now.stack_start);
    });
    if (is_target_or_heir) result.still_holding.push_back(holder.pid());
  }
  result.freed_bytes = freed_by_nvml(before.nvml, after.nvml);
  if (!result.freed_bytes && result.still_holding.empty())
    result.freed_bytes = freed_by_ledgers(plan);
  return result;
}

}  // namespace cudaclean
