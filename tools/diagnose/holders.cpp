// Whether a holder may be ended. "Abandoned" takes proof; a doubt makes it "unsure".
#include <fmt/core.h>

#include <algorithm>

#include "diagnose/diagnosis.h"
#include "diagnose/gpu_use.h"
#include "diagnose/kinship.h"
#include "diagnose/protection.h"
#include "units.h"

namespace cudaclean {
namespace {

void conclude(Holder& holder, Verdict verdict, std::string because) {
  holder.verdict = verdict;
  holder.evidence.push_back(std::move(because));
}

void state_what_it_has(Holder& holder) {
  const Task& task = *holder.task;
  auto& evidence = holder.evidence;
  if (holder.ledger != nullptr) {
    evidence.push_back("its ledger shows " + format_size(holder.ledger->total().live_bytes));
    if (const uint64_t imported = holder.ledger->total(ledger::Account::kImported).live_bytes) {
      evidence.push_back(
          fmt::format("it maps {} that another process exported", format_size(imported)));
    }
  } else {
    evidence.emplace_back(task.hidden ? "we may not look into it" : "it has no ledger");
  }
  if (task.listed_by_nvml) {
    evidence.push_back(task.nvml_bytes ? "NVML charges it with " + format_size(*task.nvml_bytes)
                                       : "NVML lists it");
  }
  if (task.open_devices.empty() && !task.mapped_devices.empty()) {
    evidence.emplace_back("it only maps the device files");
  }
  if (task.stat.state == 'T') evidence.emplace_back("it is suspended, as by Ctrl-Z");
  if (task.uninterruptible) evidence.emplace_back("it is stuck in the kernel (state D)");
}

// Why /proc alone does not prove that this fork keeps a dead process's memory; null if it does.
const char* lack_of_proof(const Snapshot& snapshot, const Task& task, bool parent_lives) {
  if (task.context_devices.empty())
    return "the process that forked it has ended, but nothing shows that it keeps memory";
  if (!snapshot.nvml.fine())
    return "it was forked and shows no context, but without NVML that cannot be confirmed";
  if (parent_lives) return "it maps a context of no known owner, but its parent still runs";
  return nullptr;
}

// It has no context, only the files of the process that it was forked from. NVML can clear it, but
// never condemns it: the proof is that process's ledger, or the mappings of its context.
bool judge_as_heir(const Snapshot& snapshot, Holder& holder) {
  const Task& task = *holder.task;
  if (!task.stat.forked_without_exec() || snapshot.has_own_context(task) ||
      task.stat.stack_start == 0)
    return false;
  const Task& eldest = eldest_heir(snapshot, task);
  if (!eldest.stat.forked_without_exec() || snapshot.has_own_context(eldest)) {
    if (&eldest != &task) {
      conclude(holder, Verdict::kInUse,
               fmt::format("it was forked from pid {}, which runs", eldest.stat.pid));
    }
    return &eldest != &task;
  }
  const Process* origin = ended_origin(snapshot, eldest);
  const bool maps_context = !task.context_devices.empty();
  // Only CUDA opens nvidia-uvm. The other files may be NVML's, which the fork guard leaves alone.
  const bool has_cudas_files = maps_context || task.has_device("nvidia-uvm");
  if (!has_cudas_files && (origin == nullptr || task.has_nvml)) return false;
  // With the shim in it, a process that had called CUDA itself would have a ledger.
  const bool by_ledger = origin != nullptr && task.has_shim;
  const bool parent_lives = !by_ledger && is_fork_of(eldest, snapshot.task(eldest.stat.parent));
  if (by_ledger && !origin->has_active_context() && origin->total().live_bytes == 0) return false;
  if (parent_lives && !maps_context) return false;  // it called cuInit itself
  Holder heir = holder;
  heir.inherited = true;
  heir.inherited_from = origin;
  const auto may_keep_memory = [&](const NvmlGpu& gpu) {
    return holds_gpu(heir, gpu) && !has_nothing_ownerless(snapshot, gpu);
  };
  if (snapshot.nvml.fine() && std::ranges::none_of(snapshot.nvml.gpus, may_keep_memory))
    return false;
  if (const char* lack = by_ledger ? nullptr : lack_of_proof(snapshot, task, parent_lives)) {
    conclude(holder, Verdict::kUnsure, lack);
    return true;
  }
  holder = std::move(heir);
  holder.evidence.push_back("it has no context of its own, only the device files of " +
                            (origin != nullptr ? describe(snapshot, *origin)
                                               : "the process that forked it, which has ended"));
  if (!by_ledger) holder.evidence.emplace_back("it still maps that process's context");
  std::optional<std::string> doubt = sign_of_detaching(snapshot, eldest, origin);
  if (!doubt && task.stat.session != eldest.stat.session) doubt = "it has a session of its own";
  holder.verdict = Verdict::kAbandoned;
  if (doubt) conclude(holder, Verdict::kUnsure, *doubt + ", so it may be detached on purpose");
  return true;
}

// It has a context of its own, and worked for a launcher.
bool judge_as_worker(const Snapshot& snapshot, Holder& holder) {
  const Task& task = *holder.task;
  if (holder.ledger != nullptr) {
    // The shim has watched the launcher, and knows better than /proc how it went.
    const ledger::Launcher& launcher = holder.ledger->header.launcher;
    const auto is_launcher = [&](const auto& entry) {  // its PID is of the worker's namespace
      const Task& other = entry.second;
      return !other.stat.ended() && other.stat.start_ticks == launcher.start_ticks &&
             (other.detailed ? other.namespace_pid : other.stat.pid) == launcher.pid;
    };
    if (launcher.lost_ns == 0 || std::ranges::any_of(snapshot.tasks, is_launcher)) return false;
    conclude(holder, Verdict::kAbandoned,
             launcher.pid != 0 ? fmt::format("its launcher, pid {}, was killed", launcher.pid)
                               : "its launcher was gone before it reached CUDA");
    return true;
  }
  const std::optional<Orphan> orphan = as_orphaned_worker(snapshot, task);
  if (!orphan) return false;
  conclude(holder, Verdict::kAbandoned, orphan->proof);
  if (!orphan->doubt.empty())
    conclude(holder, Verdict::kUnsure, orphan->doubt + ", so it may be detached on purpose");
  return true;
}

void judge_by_the_rest(const Snapshot& snapshot, Holder& holder, const Thresholds& thresholds) {
  const Task& task = *holder.task;
  const Task* parent = snapshot.task(task.stat.parent);
  if (holder.ledger != nullptr && is_stuck_exiting(snapshot, *holder.ledger, thresholds)) {
    conclude(holder, Verdict::kUnsure, "it has been " + describe_ending(snapshot, *holder.ledger));
  } else if (task.stat.state == 'Z') {
    conclude(holder, Verdict::kUnsure,
             "its main thread has ended, and another thread keeps the device files");
  } else if (!task.hidden && was_adopted(snapshot, task)) {
    conclude(holder, Verdict::kUnsure,
             "the process that started it is gone; it may be detached on purpose");
  } else if (snapshot.partial_proc && !task.context_devices.empty() &&
             !snapshot.has_own_context(task) && (parent == nullptr || !parent->holds())) {
    conclude(holder, Verdict::kUnsure,
             "it maps a context that is not its own, but this kernel does not tell whose");
  }
}

Holder judge(const Snapshot& snapshot, const Task& task, const Thresholds& thresholds) {
  Holder holder;
  holder.task = &task;
  holder.ledger = snapshot.ledger_of(task);
  state_what_it_has(holder);
  if (auto protection = protection_of(snapshot, task)) {
    conclude(holder, Verdict::kProtected, std::move(*protection));
  } else if (!judge_as_heir(snapshot, holder) && !judge_as_worker(snapshot, holder)) {
    judge_by_the_rest(snapshot, holder, thresholds);
  }
  return holder;
}

}  // namespace

bool is_stuck_exiting(const Snapshot& snapshot, const Process& process,
                      const Thresholds& thresholds) {
  return process.state == State::kExiting &&
         snapshot.since(process, process.header.ending.exiting_ns) >= thresholds.stuck_after;
}

std::vector<Holder> judge_holders(const Snapshot& snapshot, const Thresholds& thresholds) {
  std::vector<Holder> holders;
  for (const auto& [pid, task] : snapshot.tasks) {
    if (task.holds() || task.listed_by_nvml) holders.push_back(judge(snapshot, task, thresholds));
  }
  // Ending an abandoned rank frees nothing while the workers that it forked keep its files.
  for (Holder& holder : holders) {
    if (holder.verdict != Verdict::kInUse || snapshot.has_own_context(*holder.task)) continue;
    const Task& eldest = eldest_heir(snapshot, *holder.task);
    const auto parent = std::ranges::find(holders, &eldest, &Holder::task);
    if (parent != holders.end() && parent->verdict == Verdict::kAbandoned &&
        eldest.stat.session == holder.task->stat.session) {
      conclude(holder, Verdict::kAbandoned, "that process is abandoned");
    }
  }
  return holders;
}

}  // namespace cudaclean
