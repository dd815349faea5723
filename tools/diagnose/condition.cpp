#include "diagnose/condition.h"

#include <csignal>

#include "clock.h"
#include "diagnose/kinship.h"

namespace cudaclean {
namespace {

bool visibly_keeps_memory(const Snapshot& snapshot, const Task& task) {
  if (task.listed_by_nvml || !task.context_devices.empty()) return true;
  const Process* own = snapshot.ledger_of(task);
  if (own == nullptr || own->header.gpu_count == 0 || !own->complete())
    return task.has_driver_thread || task.has_cudas_files();
  return own->has_active_context() || !own->allocations.empty();
}

// gVisor shows no handlers, so there a process is taken to have one.
TermHandler handler_of(const Snapshot& snapshot, const Task& task, const Process* own,
                       bool is_fork) {
  const bool by_shim = own != nullptr && own->has(ledger::kShimHasTerm);
  if (by_shim ? !task.stat.blocks(SIGTERM) : !task.stat.takes(SIGTERM) && !snapshot.partial_proc)
    return TermHandler::kNone;
  // No handler outlasts exec. Of a fork, only its shim can tell that it has set one since.
  if (own != nullptr && own->has(ledger::kOwnTermHandler)) return TermHandler::kOwn;
  return is_fork || (own != nullptr && snapshot.partial_proc) ? TermHandler::kInherited
                                                              : TermHandler::kOwn;
}

}  // namespace

bool keeps_memory(const Snapshot& snapshot, const Task& task) {
  return visibly_keeps_memory(snapshot, task) || origin_still_charged(snapshot, task) != nullptr;
}

const Process* origin_still_charged(const Snapshot& snapshot, const Task& task) {
  if (!task.has_shim || !task.stat.forked_without_exec() || task.stat.ended() ||
      visibly_keeps_memory(snapshot, task))
    return nullptr;
  const Process* origin = ended_origin(snapshot, task);
  if (origin == nullptr || !origin->still_charged) return nullptr;
  const auto explains_it = [&](const auto& entry) {
    const Task& other = entry.second;
    return other.stat.stack_start == task.stat.stack_start && other.has_cudas_files();
  };
  const bool is_explained =
      std::ranges::any_of(snapshot.tasks, explains_it) || has_an_importer(snapshot, *origin);
  return is_explained ? nullptr : origin;
}

Condition condition_of(const Snapshot& snapshot, const Task& task) {
  const Process* own = snapshot.ledger_of(task);
  const bool has_context = snapshot.has_own_context(task);
  // gVisor does not tell which processes are forks.
  const bool is_fork = task.stat.forked_without_exec() ||
                       (snapshot.partial_proc && !has_context && task.has_cudas_files());
  Condition condition{.keeps_memory = keeps_memory(snapshot, task),
                      .handler = handler_of(snapshot, task, own, is_fork),
                      .had_term = task.ending_note && task.ending_note->sent_term};
  condition.only_forked = is_fork && !has_context && condition.keeps_memory;
  if (own == nullptr) return condition;
  condition.had_term = condition.had_term || own->has(ledger::kHadTerm);
  if (const uint32_t time_s = own->header.ending.signalled_s)
    condition.since_other_signal = snapshot.since(*own, ledger::from_seconds(time_s));
  return condition;
}

std::optional<Wait> wait_of(const Snapshot& snapshot, const Task& task) {
  // Whoever was to send a signal that is this late has been stopped, or has gone.
  constexpr std::chrono::seconds kOverdue(3);
  std::optional<Wait> wait;
  if (const Process* own = snapshot.ledger_of(task); own && own->header.next_signal_s != 0) {
    wait = {own->has(ledger::kWaitsForWrite), ledger::from_seconds(own->header.next_signal_s)};
  } else if (task.ending_note && snapshot.task(task.ending_note->by_pid) != nullptr) {
    wait = task.ending_note->wait;
  }
  return wait && snapshot.now_ns < after(wait->until_ns, kOverdue) ? wait : std::nullopt;
}

}  // namespace cudaclean
