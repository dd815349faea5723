#include "observe/snapshot.h"

#include <algorithm>
#include <csignal>

#include "clock.h"
#include "event.h"
#include "identity.h"
#include "observe/time_setting.h"
#include "observe/titles.h"

namespace cudaclean {
namespace {

// The living process that a ledger names. Its owner must be the file's, or the file is lying.
Task* find_writer(Snapshot& snapshot, const Process& process) {
  const ledger::Identity& owner = process.header.owner;
  if (snapshot.boot_id != owner.boot_id) return nullptr;
  const auto is_writer = [&](Task& task) {
    if (task.stat.ended() || task.dying) return false;
    add_details(task);
    return task.hidden || (task.uid == process.file_owner && task.namespace_pid == owner.pid &&
                           task.pid_namespace == owner.pid_namespace);
  };
  if (owner.pid_namespace == snapshot.pid_namespace) {
    const auto found = snapshot.tasks.find(owner.pid);
    if (found == snapshot.tasks.end() || found->second.stat.start_ticks != owner.start_ticks)
      return nullptr;
    return is_writer(found->second) ? &found->second : nullptr;
  }
  // A later container may have an ended one's namespace number, PID and inode number, all three.
  if (process.has(ledger::kLockMarksLife) && !process.locked) return nullptr;
  for (auto& [pid, task] : snapshot.tasks) {
    // Without its details, any process that started in the same tick might be the writer.
    if (task.stat.start_ticks == owner.start_ticks) add_details(task);
    if (task.mapped_ledgers.contains(process.inode) && is_writer(task)) return &task;
  }
  return nullptr;
}

// The lock lasts as long as the writer's address space, which a child can keep: by sharing it, or
// by a descriptor of nvidia-uvm. So where we can see the writer's namespace, that decides.
bool writer_is_gone(const Snapshot& snapshot, const Process& process) {
  const ledger::Identity& owner = process.header.owner;
  if (snapshot.boot_id != owner.boot_id) return false;  // it may be another machine's
  if (owner.pid_namespace == snapshot.pid_namespace) {
    if (kill(owner.pid, 0) != 0 && errno == ESRCH) return true;
    // Restored from a checkpoint, or in another time namespace, it shows another start time.
    const Task* named = snapshot.task(owner.pid);
    if (named != nullptr && named->mapped_ledgers.contains(process.inode)) return false;
    // Read anew: it may have started after the scan.
    const auto stat = can_see_processes() ? read_stat(owner.pid) : std::nullopt;
    return stat && (stat->ended() || is_dying(*stat) || stat->start_ticks != owner.start_ticks);
  }
  bool sees_namespace = false;
  for (const auto& [pid, task] : snapshot.tasks) {
    if (!task.stat.ended() && !task.dying && task.stat.start_ticks == owner.start_ticks &&
        (!task.detailed || task.hidden || task.namespace_pid == owner.pid)) {
      return false;
    }
    sees_namespace = sees_namespace || task.pid_namespace == owner.pid_namespace;
  }
  return sees_namespace && process.header.created_ns < snapshot.scanned_ns;
}

State state_of(const Process& process, bool lives) {
  const ledger::Ending& ending = process.header.ending;
  if (lives) return ending.exiting_ns != 0 ? State::kExiting : State::kRunning;
  return ending.how == ledger::End::kExit ? State::kExited : State::kKilled;
}

void place(Snapshot& snapshot, Process& process) {
  const ledger::Identity& owner = process.header.owner;
  const Task* writer = find_writer(snapshot, process);
  process.pid = writer != nullptr ? writer->stat.pid : owner.pid;
  process.foreign_pid = writer == nullptr && (owner.pid_namespace != snapshot.pid_namespace ||
                                              snapshot.boot_id != owner.boot_id);
  process.state = state_of(
      process, process.has(ledger::kLockMarksLife)
                   ? process.locked && (writer != nullptr || !writer_is_gone(snapshot, process))
                   : writer != nullptr);
}

// Shown as it is, such a ledger would put its author's words under someone else's PID. Root's may
// be right: a process can give up root after it has made its ledger.
bool names_anothers_process(const Snapshot& snapshot, const Process& process) {
  const Task* named = snapshot.task(process.pid);
  return !process.foreign_pid && process.file_owner != 0 && named != nullptr && named->detailed &&
         !named->hidden && named->stat.start_ticks == process.header.owner.start_ticks &&
         named->uid != process.file_owner;
}

void add_contained_ledgers(Snapshot& snapshot, const std::string& job) {
  for (const auto& [pid, task] : snapshot.tasks) {
    if (!task.holds() || task.mapped_ledgers.empty() || snapshot.ledger_of(task) != nullptr)
      continue;
    if (auto process = read_contained_ledger(task, job, snapshot.processes, snapshot.problems)) {
      place(snapshot, snapshot.processes.emplace_back(std::move(*process)));
    }
  }
}

void add_if_unlisted(Snapshot& snapshot, int pid) {
  if (!snapshot.proc_hides || snapshot.tasks.contains(pid)) return;
  if (auto task = find_unlisted(pid)) snapshot.tasks.emplace(pid, std::move(*task));
}

// Everywhere else, a PID that has no task counts as that of an ended process.
void add_unlisted_relatives(Snapshot& snapshot) {
  snapshot.proc_hides = can_see_processes() && find_unlisted(1);
  if (!snapshot.proc_hides) return;
  std::set<int> relatives{1};
  for (const auto& [pid, task] : snapshot.tasks)
    relatives.insert({task.stat.parent, task.stat.group, task.stat.session});
  for (const int pid : relatives) add_if_unlisted(snapshot, pid);
  snapshot.problems.push_back(
      {"", "/proc hides other users' processes. Run as root to see their holders"});
}

void scan(Snapshot& snapshot) {
  const DevicePaths devices(device_folder());
  snapshot.scanned_ns = now_ns();
  snapshot.tasks = scan_tasks(devices, snapshot.problems);
  add_unlisted_relatives(snapshot);
  snapshot.no_device_files = !devices.any() && !snapshot.nvml.gpus.empty();
  if (snapshot.no_device_files) {
    snapshot.problems.push_back({"", device_folder() +
                                         " has no nvidia* files (as on WSL2), so the "
                                         "GPUs' holders are unknown. Ledgers are still read"});
  }
  snapshot.partial_proc = proc_is_partial();
  if (snapshot.partial_proc) {
    snapshot.problems.push_back({"",
                                 "this kernel (gVisor, most likely) does not tell which "
                                 "processes were forked or run under nohup, so a holder "
                                 "without a ledger is never proven abandoned. To end one: "
                                 "cudaclean reap --pid N --yes"});
  }
}

void detail_ancestors_of_holders(Tasks& tasks) {
  std::set<int> seen;
  for (const auto& [pid, task] : tasks) {
    if (!task.holds() && !task.listed_by_nvml) continue;
    if (const auto server = tasks.find(task.multiplexer()); server != tasks.end())
      add_details(server->second);
    for (auto ancestor = tasks.find(task.stat.parent);
         ancestor != tasks.end() && seen.insert(ancestor->first).second;
         ancestor = tasks.find(ancestor->second.stat.parent)) {
      add_details(ancestor->second);
    }
  }
}

// NVML also lists dead creators, whose PIDs others may have by now, so only holders are matched.
void join_nvml(Snapshot& snapshot) {
  constexpr uint64_t kHostPidNamespace = 0xeffffffc;
  std::set<int> listed;
  for (const NvmlGpu& gpu : snapshot.nvml.gpus) {
    for (const NvmlClient& client : gpu.clients) listed.insert(client.pid);
  }
  bool any_context = false;
  bool any_listed = false;
  for (const auto& [pid, task] : snapshot.tasks) {
    if (!task.holds()) continue;
    const Process* own = snapshot.ledger_of(task);
    any_context =
        any_context || (own != nullptr ? own->has_active_context()
                                       : task.has_driver_thread && !task.context_devices.empty());
    any_listed = any_listed || (snapshot.has_own_context(task) && listed.contains(pid));
  }
  const auto has_just_ended = [&](int pid) {
    const Task* task = snapshot.task(pid);
    if (task != nullptr) return task->dying;
    return std::ranges::any_of(snapshot.processes, [&](const Process& process) {
      return process.pid == pid && !process.foreign_pid && process.has_active_context();
    });
  };
  const bool all_have_ended = !listed.empty() && std::ranges::all_of(listed, has_just_ended);
  snapshot.nvml_pids_are_ours =
      any_listed ||
      (!any_context && (snapshot.pid_namespace == kHostPidNamespace || all_have_ended));
  if (!snapshot.nvml_pids_are_ours) return;
  for (const int pid : listed) add_if_unlisted(snapshot, pid);
  for (const NvmlGpu& gpu : snapshot.nvml.gpus) {
    for (const NvmlClient& client : gpu.clients) {
      const auto found = snapshot.tasks.find(client.pid);
      if (found == snapshot.tasks.end()) continue;
      Task& task = found->second;
      if (!task.holds() && !task.hidden) continue;
      add_details(task);
      task.listed_by_nvml = true;
      task.nvml_lists_as_mps = task.nvml_lists_as_mps || client.mps;
      if (client.bytes) task.nvml_bytes = task.nvml_bytes.value_or(0) + *client.bytes;
    }
  }
}

// A fork that seems to have let go may keep its dead parent's memory in a way that we cannot see.
// It is blamed only once the driver has had its time to release that memory. NVML is then asked
// again: the parent may have died only after its first answer.
void confirm_charges(Snapshot& snapshot, NvmlTimeout timeout) {
  constexpr std::chrono::milliseconds kPause(200);
  std::optional<Nvml> later;
  for (Process& process : snapshot.processes) {
    if (!snapshot.nvml_pids_are_ours || process.lives() || process.foreign_pid ||
        snapshot.task(process.pid) != nullptr || !snapshot.nvml.charges(process.pid) ||
        now_ns() < after(process.header.ending.seen_ns, snapshot.time_to_release()))
      continue;
    for (auto& [pid, task] : snapshot.tasks) {
      if (!task.has_shim || task.has_cudas_files() ||
          task.stat.stack_start != process.header.owner.stack_start)
        continue;
      add_details(task);
      if (!later) {
        sleep_for(kPause);
        later = NvmlQuestion(timeout).answer();
      }
      process.still_charged = later->charges(process.pid);
    }
  }
}

}  // namespace

const Task* Snapshot::task(int pid) const {
  const auto found = tasks.find(pid);
  return found != tasks.end() && !found->second.stat.ended() ? &found->second : nullptr;
}

size_t Snapshot::hidden_tasks() const {
  return static_cast<size_t>(
      std::ranges::count_if(tasks, [](const auto& entry) { return entry.second.hidden; }));
}

const Process* Snapshot::ledger_of(const Task& task) const {
  if (task.mapped_ledgers.empty()) return nullptr;
  const auto found = std::ranges::find_if(processes, [&](const Process& process) {
    return process.pid == task.stat.pid && process.lives() && !process.foreign_pid &&
           process.file_owner == task.uid && task.mapped_ledgers.contains(process.inode);
  });
  return found != processes.end() ? &*found : nullptr;
}

bool Snapshot::has_own_context(const Task& task) const {
  const Process* own = ledger_of(task);
  // Threads and unified memory's mappings do not pass through a fork.
  return task.listed_by_nvml || task.has_driver_thread ||
         task.mapped_devices.contains("nvidia-uvm") ||
         (own != nullptr && own->header.gpu_count > 0);
}

std::chrono::nanoseconds release_wait() {
  return time_setting("CUDACLEAN_RELEASE_WAIT").value_or(kUsualReleaseWait);
}

Snapshot observe(const Scope& scope) {
  return observe(scope, scope.ask_nvml ? NvmlQuestion(scope.nvml_timeout).answer() : Nvml());
}

Snapshot observe(const Scope& scope, Nvml nvml) {
  Snapshot snapshot;
  snapshot.release_wait = scope.release_wait;
  const ledger::Identity self = identify_this_process();
  snapshot.viewer = geteuid();
  snapshot.boot_id = self.boot_id;
  snapshot.pid_namespace = self.pid_namespace;
  // In this order, a process that NVML lists and the scan lacks has ended, and a holder that has a
  // ledger is never seen without it.
  snapshot.nvml = std::move(nvml);
  if (scope.scan_holders) scan(snapshot);
  detail_ancestors_of_holders(snapshot.tasks);
  snapshot.connections = read_connections(snapshot.tasks);
  for (const std::string& folder : ledger_folders()) {
    read_ledger_folder(folder, scope.job, snapshot.processes, snapshot.problems);
  }
  for (Process& process : snapshot.processes) place(snapshot, process);
  std::erase_if(snapshot.processes, [&](const Process& process) {
    if (!names_anothers_process(snapshot, process)) return false;
    snapshot.problems.push_back(
        {process.path, "skipped this ledger: it names another user's process"});
    return true;
  });
  add_contained_ledgers(snapshot, scope.job);
  std::map<uid_t, std::string> users;
  for (Process& process : snapshot.processes) {
    std::string& user = users[process.file_owner];
    if (user.empty()) user = user_name(process.file_owner);
    process.user = user;
    if (!process.tensor_file_problem.empty())
      snapshot.problems.push_back(
          {ledger::tensor_file_of(process.path), process.tensor_file_problem});
  }
  std::ranges::sort(snapshot.processes, {},
                    [](const Process& process) { return process.header.created_unix_ns; });
  join_nvml(snapshot);
  detail_ancestors_of_holders(snapshot.tasks);  // of those that only NVML shows
  confirm_charges(snapshot, scope.nvml_timeout);
  add_titles(snapshot);
  if (snapshot.nvml.fine()) snapshot.idle_since_ns = read_idle_times();
  for (auto& [pid, task] : snapshot.tasks) {
    if (task.dying) add_details(task);
    if (task.detailed) task.ending_note = read_ending_note(task.stat, task.uid);
  }
  const bool any_holder =
      std::ranges::any_of(snapshot.tasks, [](const auto& entry) { return entry.second.holds(); });
  if (snapshot.nvml.status != Nvml::Status::kNotAsked && !snapshot.nvml.fine() &&
      (any_holder || snapshot.nvml.status != Nvml::Status::kMissing)) {
    snapshot.problems.push_back({"", snapshot.nvml.trouble()});
  }
  snapshot.now_ns = now_ns();
  snapshot.now_unix_ns = clock_ns(CLOCK_REALTIME);
  return snapshot;
}

}  // namespace cudaclean
