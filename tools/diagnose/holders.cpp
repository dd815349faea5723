// Whether a holder may be ended.
#include <fmt/core.h>

#include "diagnose/diagnosis.h"
#include "support/units.h"

namespace cudaclean {
namespace {

// The ended process that this one was forked from after CUDA came up. Forks share their stack's
// address, which the kernel picks at random on each exec.
const Process* ended_origin(const Snapshot& snapshot, const Task& task) {
  constexpr uint64_t kTickNs = 10'000'000;
  const Process* origin = nullptr;
  for (const Process& process : snapshot.processes) {
    const ledger::Header& header = process.header;
    if (!process.lives() && process.file_owner == task.uid && header.gpu_count > 0 &&
        snapshot.boot_id == header.owner.boot_id &&
        header.owner.stack_start == task.stat.stack_start &&
        header.created_ns <= task.start_ns() + kTickNs) {
      origin = &process;
    }
  }
  return origin;
}

Holder judge(const Snapshot& snapshot, const Task& task) {
  Holder holder;
  holder.task = &task;
  holder.ledger = snapshot.ledger_of(task);
  if (holder.ledger != nullptr) {
    holder.evidence.push_back("its ledger shows " + format_size(holder.ledger->total().live_bytes));
    if (const uint64_t imported = holder.ledger->total(ledger::Account::kImported).live_bytes) {
      holder.evidence.push_back(
          fmt::format("it maps {} that another process exported", format_size(imported)));
    }
  }
  if (holder.ledger != nullptr && holder.ledger->header.gpu_count > 0) return holder;
  holder.inherited_from = task.stat.forked_without_exec() ? ended_origin(snapshot, task) : nullptr;
  holder.inherited = holder.inherited_from != nullptr;
  if (holder.inherited) {
    holder.verdict = Verdict::kUnsure;
    holder.evidence.push_back("it inherited the device files of " +
                              describe(snapshot, *holder.inherited_from));
  } else {
    holder.evidence.emplace_back("it has no ledger");
  }
  return holder;
}

}  // namespace

std::vector<Holder> judge_holders(const Snapshot& snapshot) {
  std::vector<Holder> holders;
  for (const auto& [pid, task] : snapshot.tasks) {
    if (task.holds()) holders.push_back(judge(snapshot, task));
  }
  return holders;
}

}  // namespace cudaclean
