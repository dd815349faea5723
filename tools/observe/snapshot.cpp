#include "observe/snapshot.h"

#include <sys/wait.h>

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
Process* find_writer(Snapshot& snapshot, const Ledger& ledger) {
  const ledger::Identity& owner = ledger.header.owner;
  if (snapshot.boot_id != owner.boot_id) return nullptr;
  const auto is_writer = [&](Process& process) {
    if (process.stat.ended() || process.dying) return false;
    add_details(process);
    return process.hidden ||
           (process.uid == ledger.file_owner && process.namespace_pid == owner.pid &&
            process.pid_namespace == owner.pid_namespace);
  };
  if (owner.pid_namespace == snapshot.pid_namespace) {
    const auto found = snapshot.processes.find(owner.pid);
    if (found == snapshot.processes.end() || found->second.stat.start_ticks != owner.start_ticks)
      return nullptr;
    return is_writer(found->second) ? &found->second : nullptr;
  }
  // A later container may have an ended one's namespace number, PID and inode number, all three.
  if (ledger.has(ledger::kLockMarksLife) && !ledger.locked) return nullptr;
  for (auto& [pid, process] : snapshot.processes) {
    // Without its details, any process that started in the same tick might be the writer.
    if (process.stat.start_ticks == owner.start_ticks) add_details(process);
    if (process.mapped_ledgers.contains(ledger.inode) && is_writer(process)) return &process;
  }
  return nullptr;
}

// The lock lasts as long as the writer's address space, which a child can keep: by sharing it, or
// by a descriptor of nvidia-uvm. So where we can see the writer's namespace, that decides.
bool writer_is_gone(const Snapshot& snapshot, const Ledger& ledger) {
  const ledger::Identity& owner = ledger.header.owner;
  if (snapshot.boot_id != owner.boot_id) return false;  // it may be another machine's
  if (owner.pid_namespace == snapshot.pid_namespace) {
    if (kill(owner.pid, 0) != 0 && errno == ESRCH) return true;
    // Restored from a checkpoint, or in another time namespace, it shows another start time.
    const Process* named = snapshot.process(owner.pid);
    if (named != nullptr && named->mapped_ledgers.contains(ledger.inode)) return false;
    // Read anew: it may have started after the scan.
    const auto stat = can_see_processes() ? read_stat(owner.pid) : std::nullopt;
    return stat && (stat->ended() || is_dying(*stat) || stat->start_ticks != owner.start_ticks);
  }
  bool sees_namespace = false;
  for (const auto& [pid, process] : snapshot.processes) {
    if (!process.stat.ended() && !process.dying && process.stat.start_ticks == owner.start_ticks &&
        (!process.detailed || process.hidden || process.namespace_pid == owner.pid)) {
      return false;
    }
    sees_namespace = sees_namespace || process.pid_namespace == owner.pid_namespace;
  }
  return sees_namespace && ledger.header.created_ns < snapshot.scanned_ns;
}

State state_of(const Ledger& ledger, bool lives) {
  const ledger::Ending& ending = ledger.header.ending;
  if (lives) return ending.exiting_ns != 0 ? State::kExiting : State::kRunning;
  return ending.how == ledger::End::kExit ? State::kExited : State::kKilled;
}

// Until its parent collects it, the kernel tells what killed a process.
void ask_zombie(Ledger& ledger) {
  ledger::Ending& ending = ledger.header.ending;
  const auto stat = ending.how == ledger::End::kNone ? read_stat(ledger.pid) : std::nullopt;
  if (!stat || stat->start_ticks != ledger.header.owner.start_ticks ||
      !WIFSIGNALED(stat->wait_status().value_or(0)))
    return;
  ending.how = ledger::End::kSignal;
  ending.status = WTERMSIG(stat->exit_code);
}

void place(Snapshot& snapshot, Ledger& ledger) {
  const ledger::Identity& owner = ledger.header.owner;
  const Process* writer = find_writer(snapshot, ledger);
  ledger.pid = writer != nullptr ? writer->stat.pid : owner.pid;
  ledger.foreign_pid = writer == nullptr && (owner.pid_namespace != snapshot.pid_namespace ||
                                             snapshot.boot_id != owner.boot_id);
  if (writer == nullptr && !ledger.foreign_pid) ask_zombie(ledger);
  ledger.state = state_of(
      ledger, ledger.has(ledger::kLockMarksLife)
                  ? ledger.locked && (writer != nullptr || !writer_is_gone(snapshot, ledger))
                  : writer != nullptr);
}

// Shown as it is, such a ledger would put its author's words under someone else's PID. Root's may
// be right: a process can give up root after it has made its ledger.
bool names_anothers_process(const Snapshot& snapshot, const Ledger& ledger) {
  const Process* named = snapshot.process(ledger.pid);
  return !ledger.foreign_pid && ledger.file_owner != 0 && named != nullptr && named->detailed &&
         !named->hidden && named->stat.start_ticks == ledger.header.owner.start_ticks &&
         named->uid != ledger.file_owner;
}

void add_contained_ledgers(Snapshot& snapshot, const std::string& job) {
  for (const auto& [pid, process] : snapshot.processes) {
    if (!process.holds() || process.mapped_ledgers.empty() ||
        snapshot.ledger_of(process) != nullptr)
      continue;
    if (auto ledger = read_contained_ledger(process, job, snapshot.ledgers, snapshot.problems)) {
      place(snapshot, snapshot.ledgers.emplace_back(std::move(*ledger)));
    }
  }
}

void add_if_unlisted(Snapshot& snapshot, int pid) {
  if (!snapshot.proc_hides || snapshot.processes.contains(pid)) return;
  if (auto process = find_unlisted(pid)) snapshot.processes.emplace(pid, std::move(*process));
}

// Everywhere else, a PID that has no process counts as that of an ended process.
void add_unlisted_relatives(Snapshot& snapshot) {
  snapshot.proc_hides = can_see_processes() && find_unlisted(1);
  if (!snapshot.proc_hides) return;
  std::set<int> relatives{1};
  for (const auto& [pid, process] : snapshot.processes)
    relatives.insert({process.stat.parent, process.stat.group, process.stat.session});
  for (const int pid : relatives) add_if_unlisted(snapshot, pid);
  snapshot.problems.push_back(
      {"", "/proc hides other users' processes. Run as root to see their holders"});
}

void scan(Snapshot& snapshot) {
  const DevicePaths devices(device_folder());
  snapshot.scanned_ns = now_ns();
  snapshot.processes = scan_processes(devices, snapshot.problems);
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

void detail_ancestors_of_holders(Processes& processes) {
  std::set<int> seen;
  for (const auto& [pid, process] : processes) {
    if (!process.holds() && !process.listed_by_nvml) continue;
    if (const auto server = processes.find(process.multiplexer()); server != processes.end())
      add_details(server->second);
    for (auto ancestor = processes.find(process.stat.parent);
         ancestor != processes.end() && seen.insert(ancestor->first).second;
         ancestor = processes.find(ancestor->second.stat.parent)) {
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
  for (const auto& [pid, process] : snapshot.processes) {
    if (!process.holds()) continue;
    const Ledger* own = snapshot.ledger_of(process);
    any_context = any_context ||
                  (own != nullptr ? own->has_active_context()
                                  : process.has_driver_thread && !process.context_devices.empty());
    any_listed = any_listed || (snapshot.has_own_context(process) && listed.contains(pid));
  }
  const auto has_just_ended = [&](int pid) {
    const Process* process = snapshot.process(pid);
    if (process != nullptr) return process->dying;
    return std::ranges::any_of(snapshot.ledgers, [&](const Ledger& ledger) {
      return ledger.pid == pid && !ledger.foreign_pid && ledger.has_active_context();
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
      const auto found = snapshot.processes.find(client.pid);
      if (found == snapshot.processes.end()) continue;
      Process& process = found->second;
      if (!process.holds() && !process.hidden) continue;
      add_details(process);
      process.listed_by_nvml = true;
      process.nvml_lists_as_mps = process.nvml_lists_as_mps || client.mps;
      if (client.bytes) process.nvml_bytes = process.nvml_bytes.value_or(0) + *client.bytes;
    }
  }
}

// A fork that seems to have let go may keep its dead parent's memory in a way that we cannot see.
// It is blamed only once the driver has had its time to release that memory. NVML is then asked
// again: the parent may have died only after its first answer.
void confirm_charges(Snapshot& snapshot, NvmlTimeout timeout) {
  constexpr std::chrono::milliseconds kPause(200);
  std::optional<Nvml> later;
  for (Ledger& ledger : snapshot.ledgers) {
    if (!snapshot.nvml_pids_are_ours || ledger.lives() || ledger.foreign_pid ||
        snapshot.process(ledger.pid) != nullptr || !snapshot.nvml.charges(ledger.pid) ||
        now_ns() < after(ledger.header.ending.seen_ns, snapshot.time_to_release()))
      continue;
    for (auto& [pid, process] : snapshot.processes) {
      if (!process.has_shim || process.has_cudas_files() ||
          process.stat.stack_start != ledger.header.owner.stack_start)
        continue;
      add_details(process);
      if (!later) {
        sleep_for(kPause);
        later = NvmlQuestion(timeout).answer();
      }
      ledger.still_charged = later->charges(ledger.pid);
    }
  }
}

}  // namespace

const Process* Snapshot::process(int pid) const {
  const auto found = processes.find(pid);
  return found != processes.end() && !found->second.stat.ended() ? &found->second : nullptr;
}

size_t Snapshot::hidden_processes() const {
  return static_cast<size_t>(
      std::ranges::count_if(processes, [](const auto& entry) { return entry.second.hidden; }));
}

const Ledger* Snapshot::ledger_of(const Process& process) const {
  if (process.mapped_ledgers.empty()) return nullptr;
  const auto found = std::ranges::find_if(ledgers, [&](const Ledger& ledger) {
    return ledger.pid == process.stat.pid && ledger.lives() && !ledger.foreign_pid &&
           ledger.file_owner == process.uid && process.mapped_ledgers.contains(ledger.inode);
  });
  return found != ledgers.end() ? &*found : nullptr;
}

bool Snapshot::has_own_context(const Process& process) const {
  const Ledger* own = ledger_of(process);
  // Threads and unified memory's mappings do not pass through a fork.
  return process.listed_by_nvml || process.has_driver_thread ||
         process.mapped_devices.contains("nvidia-uvm") ||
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
  detail_ancestors_of_holders(snapshot.processes);
  snapshot.connections = read_connections(snapshot.processes);
  for (const std::string& folder : ledger_folders()) {
    read_ledger_folder(folder, scope.job, snapshot.ledgers, snapshot.problems);
  }
  for (Ledger& ledger : snapshot.ledgers) place(snapshot, ledger);
  std::erase_if(snapshot.ledgers, [&](const Ledger& ledger) {
    if (!names_anothers_process(snapshot, ledger)) return false;
    snapshot.problems.push_back(
        {ledger.path, "skipped this ledger: it names another user's process"});
    return true;
  });
  add_contained_ledgers(snapshot, scope.job);
  std::map<uid_t, std::string> users;
  for (Ledger& ledger : snapshot.ledgers) {
    std::string& user = users[ledger.file_owner];
    if (user.empty()) user = user_name(ledger.file_owner);
    ledger.user = user;
    if (!ledger.tensor_file_problem.empty())
      snapshot.problems.push_back(
          {ledger::tensor_file_of(ledger.path), ledger.tensor_file_problem});
  }
  std::ranges::sort(snapshot.ledgers, {},
                    [](const Ledger& ledger) { return ledger.header.created_unix_ns; });
  join_nvml(snapshot);
  detail_ancestors_of_holders(snapshot.processes);  // of those that only NVML shows
  confirm_charges(snapshot, scope.nvml_timeout);
  add_titles(snapshot);
  if (snapshot.nvml.fine()) snapshot.idle_since_ns = read_idle_times();
  for (auto& [pid, process] : snapshot.processes) {
    if (process.dying) add_details(process);
    if (process.detailed) process.ending_note = read_ending_note(process.stat, process.uid);
  }
  const bool any_holder = std::ranges::any_of(
      snapshot.processes, [](const auto& entry) { return entry.second.holds(); });
  if (snapshot.nvml.status != Nvml::Status::kNotAsked && !snapshot.nvml.fine() &&
      (any_holder || snapshot.nvml.status != Nvml::Status::kMissing)) {
    snapshot.problems.push_back({"", snapshot.nvml.trouble()});
  }
  snapshot.now_ns = now_ns();
  snapshot.now_unix_ns = clock_ns(CLOCK_REALTIME);
  return snapshot;
}

}  // namespace cudaclean
