#include "diagnose/reap_plan.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "diagnose/gpu_use.h"

namespace cudaclean {

ReapPlan plan_reap(const Snapshot& snapshot, const std::vector<Holder>& holders,
                   const ReapRequest& request) {
  std::optional<NvmlGpu> gpu;
  if (!request.gpu.empty()) gpu = find_gpu(snapshot, request.gpu);
  const auto in_scope = [&](const Holder& holder) { return !gpu || holds_gpu(holder, *gpu); };

  ReapPlan plan;
  if (request.pids.empty()) {
    for (const Holder& holder : holders) {
      if (!in_scope(holder)) continue;
      if (holder.verdict == Verdict::kAbandoned) plan.targets.push_back(holder);
      if (holder.verdict == Verdict::kUnsure) plan.unsure.push_back(holder);
    }
  }
  for (const int pid : std::set(request.pids.begin(), request.pids.end())) {
    const auto holder = std::ranges::find(holders, pid, &Holder::pid);
    std::string why;
    if (holder == holders.end()) {
      const Task* task = snapshot.task(pid);
      why = task != nullptr && task->hidden ? "we may not look into it; run as its user or as root"
                                            : "it holds no GPU";
    } else if (!in_scope(*holder)) {
      why = "it does not hold GPU " + request.gpu;
    } else if (holder->verdict == Verdict::kProtected) {
      why = holder->evidence.back();
    } else if (holder->verdict == Verdict::kInUse) {
      why = "nothing shows that it is abandoned. If it is yours to end, use kill";
    } else {
      plan.targets.push_back(*holder);
    }
    if (!why.empty()) plan.refusals.push_back(fmt::format("will not end pid {}: {}", pid, why));
  }
  return plan;
}

}  // namespace cudaclean
