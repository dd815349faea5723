#include "diagnose/kinship.h"

#include <algorithm>

namespace cudaclean {
namespace {

constexpr int kMostGenerations = 64;  // a snapshot is not atomic, so parents could form a loop
const std::string kRunId = "TORCHELASTIC_RUN_ID";

bool adopts_orphans(const Task& task) {
  constexpr std::string_view kInits[] = {"systemd",   "init",        "tini",
                                         "dumb-init", "docker-init", "containerd-shim"};
  return task.stat.pid == 1 || task.namespace_pid == 1 || std::ranges::count(kInits, task.name) > 0;
}

// Launchers are Python programs, also where one is PID 1. Of the processes that we may not look
// into, only init is ruled out, by its command.
bool cannot_be_launcher(const Task* parent) {
  if (parent == nullptr) return false;
  if (!parent->hidden) return !parent->runs_python;
  return parent->stat.pid == 1 && !parent->command.empty() &&
         parent->command.find("python") == std::string::npos;
}

// The topmost process of a rank: its wrapper script, if it has one.
const Task* top_of_rank(const Snapshot& snapshot, const Task& task) {
  const Task* top = &task;
  for (int generation = 0; generation < kMostGenerations; ++generation) {
    const Task* parent = snapshot.task(top->stat.parent);
    if (parent == nullptr || !parent->environment.contains(kRunId)) break;
    top = parent;
  }
  return top;
}

bool is_orphaned_rank(const Snapshot& snapshot, const Task& task) {
  if (!task.environment.contains(kRunId)) return false;
  const Task* parent = snapshot.task(top_of_rank(snapshot, task)->stat.parent);
  return cannot_be_launcher(parent) && adopts_orphans(*parent);
}

// A job that a rank detached has the rank's variables too, but no fellows.
bool has_fellow_rank(const Snapshot& snapshot, const Task& task) {
  return std::ranges::any_of(snapshot.tasks, [&](const auto& entry) {
    const Task& other = entry.second;
    return other.holds() && other.uid == task.uid && is_orphaned_rank(snapshot, other) &&
           other.environment.at(kRunId) == task.environment.at(kRunId) &&
           top_of_rank(snapshot, other) != top_of_rank(snapshot, task) &&
           other.command.substr(0, other.command.find(" --local")) ==
               task.command.substr(0, task.command.find(" --local"));
  });
}

bool is_spawned_worker(const Task& task) {
  return !task.stat.forked_without_exec() &&
         task.command.find("-c from multiprocessing.spawn import spawn_main") != std::string::npos;
}

// A daemon's second fork leaves it in a session that was begun after the memory's owner started.
bool session_is_younger_than_owner(const Snapshot& snapshot, const Task& task) {
  if (!snapshot.nvml_pids_are_ours || task.stat.terminal != 0 ||
      snapshot.task(task.stat.session) != nullptr) {
    return false;
  }
  int latest_dead = 0;
  for (const NvmlGpu& gpu : snapshot.nvml.gpus) {
    for (const NvmlClient& client : gpu.clients) {
      if (snapshot.task(client.pid) == nullptr && client.pid < task.stat.pid)
        latest_dead = std::max(latest_dead, client.pid);
    }
  }
  return latest_dead != 0 && task.stat.session > latest_dead;
}

}  // namespace

// Forks share their stack's address, which the kernel picks at random on each exec.
bool is_fork_of(const Task& child, const Task* parent) {
  return parent != nullptr && child.stat.forked_without_exec() &&
         parent->stat.stack_start == child.stat.stack_start;
}

const Task& eldest_heir(const Snapshot& snapshot, const Task& task) {
  const Task* eldest = &task;
  for (int generation = 0; generation < kMostGenerations && !snapshot.has_own_context(*eldest);
       ++generation) {
    const Task* parent = snapshot.task(eldest->stat.parent);
    if (!is_fork_of(*eldest, parent) || !parent->holds()) break;
    eldest = parent;
  }
  return *eldest;
}

const Process* ended_origin(const Snapshot& snapshot, const Task& task) {
  constexpr uint64_t kTickNs = 10'000'000;
  constexpr uint64_t kSignOfLifeNs = 2'000'000'000;
  const Process* origin = nullptr;
  for (const Process& process : snapshot.processes) {
    const ledger::Header& header = process.header;
    if (!process.lives() && process.file_owner == task.uid && header.gpu_count > 0 &&
        snapshot.boot_id == header.owner.boot_id &&
        header.owner.stack_start == task.stat.stack_start &&
        header.created_ns <= task.start_ns() + kTickNs &&
        task.start_ns() <= header.ending.seen_ns + kSignOfLifeNs) {
      origin = &process;
    }
  }
  return origin;
}

std::optional<std::string> sign_of_detaching(const Snapshot& snapshot, const Task& task,
                                             const Process* origin) {
  if (task.stat.session == task.stat.pid) return "it has a session of its own";
  if (task.stat.group == task.stat.pid) return "it has a process group of its own";
  if (origin == nullptr) {
    if (task.looks_daemonised || session_is_younger_than_owner(snapshot, task))
      return "it looks like a daemon";
    return std::nullopt;
  }
  const ledger::Ending& ending = origin->header.ending;
  if (ending.how == ledger::End::kExit || ending.how == ledger::End::kImmediate)
    return "its parent was not killed";
  if (origin->header.owner.session != task.namespace_session) return "it left its parent's session";
  return std::nullopt;
}

bool was_adopted(const Snapshot& snapshot, const Task& task) {
  const Task* parent = snapshot.task(task.stat.parent);
  if (parent == nullptr || parent->stat.session == task.stat.session) return false;
  // A child starts in its parent's session, and can leave it only to lead a new one.
  return task.stat.session != task.stat.pid || (adopts_orphans(*parent) && !parent->runs_python);
}

std::optional<Orphan> as_orphaned_worker(const Snapshot& snapshot, const Task& task) {
  const char* least_doubt =
      snapshot.partial_proc ? "this kernel does not tell whether it runs under nohup" : "";
  if (is_orphaned_rank(snapshot, task)) {
    Orphan orphan{"it is a torchrun rank, and its launcher is gone", least_doubt};
    if (!has_fellow_rank(snapshot, task)) orphan.doubt = "no other rank of its job is left";
    if (task.ignores_hangup) orphan.doubt = "it runs under nohup";
    if (top_of_rank(snapshot, task)->stat.session != task.stat.session)
      orphan.doubt = "it left its rank's session";
    return orphan;
  }
  if (is_spawned_worker(task) && cannot_be_launcher(snapshot.task(task.stat.parent))) {
    return Orphan{"it is a multiprocessing worker, and its launcher is gone",
                  task.stat.session == task.stat.pid ? "it has a session of its own" : least_doubt};
  }
  return std::nullopt;
}

}  // namespace cudaclean
