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

ReapResult reap(const Snapshot& before, const ReapPlan& plan, std::chrono::nanoseconds grace) {
  std::vector<Victim> victims;
  std::vector<size_t> places;
  for (size_t index = 0; index < plan.targets.size(); ++index) {
    if (auto victim = Victim::of(before, *plan.targets[index].task)) {
      victims.push_back(std::move(*victim));
      places.push_back(index);
    }
  }
  ReapResult result;
  result.outcomes.assign(plan.targets.size(), Outcome::kWasGone);
  const std::vector<Outcome> outcomes = end_processes(victims, grace);
  for (size_t index = 0; index < places.size(); ++index)
    result.outcomes[places[index]] = outcomes[index];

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
