#include "render/holders.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "render/text.h"

namespace cudaclean {
namespace {

Style style_of(Verdict verdict) {
  if (verdict == Verdict::kAbandoned) return Style::kBad;
  return verdict == Verdict::kUnsure ? Style::kWarning : Style::kPlain;
}

}  // namespace

std::string render_holders(const Snapshot& snapshot, std::vector<Holder> holders) {
  std::ranges::stable_sort(holders, {}, [](const Holder& holder) {
    return holder.tree.empty() ? holder.pid() : holder.tree.front();
  });
  Table table({">PID", "USER", ">AGE", "VERDICT", "WHERE", "COMMAND"});
  // Workers of one job share their evidence, so it is given once for all of them.
  std::vector<std::pair<std::vector<std::string>, std::string>> reasons;
  for (const Holder& holder : holders) {
    const Task& task = *holder.task;
    std::string pid = std::to_string(holder.pid());
    if (holder.verdict != Verdict::kInUse || holder.is_stopped() || holders.size() == 1) {
      auto same = std::ranges::find(reasons, holder.evidence,
                                    [](const auto& entry) { return entry.first; });
      if (same == reasons.end()) same = reasons.insert(same, {holder.evidence, ""});
      same->second += (same->second.empty() ? "" : ", ") + pid;
    }
    if (task.namespace_pid != 0 && task.namespace_pid != holder.pid())
      pid += fmt::format(" ({})", task.namespace_pid);
    std::string where = task.slurm_job.empty() ? "" : "job " + task.slurm_job;
    if (!task.container.empty())
      where += (where.empty() ? "container " : ", container ") + task.container;
    table.add({pid,
               task.user,
               format_time(std::chrono::nanoseconds(snapshot.now_ns - task.start_ns())),
               {name_of(holder.verdict), style_of(holder.verdict)},
               where.empty() ? "-" : where,
               task.command});
  }
  std::string text = table.render();
  for (const auto& [evidence, pids] : reasons) {
    text += fmt::format("\n  pid {}:\n", pids);
    for (const std::string& fact : evidence) text += "    - " + printable(fact) + "\n";
  }
  return text;
}

std::string render_trees(const std::vector<Holder>& holders) {
  std::set<std::vector<int>> trees;
  for (const Holder& holder : holders) trees.insert(holder.tree);
  std::string text;
  for (const std::vector<int>& tree : trees) {
    if (tree.empty()) continue;
    text += fmt::format("  To end {}: cudaclean reap --yes --pid {}\n",
                        tree.size() == 1
                            ? fmt::format("pid {}", tree[0])
                            : fmt::format("the {} holders of pid {}'s job", tree.size(), tree[0]),
                        fmt::join(tree, ","));
  }
  return text.empty() ? text : "\n" + text;
}

}  // namespace cudaclean
