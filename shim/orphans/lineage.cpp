// Runs in every process at load, and in forked children, where it allocates nothing. Only ranks
// and multiprocessing workers look at /proc.
#include "orphans/lineage.h"

#include <poll.h>

#include <csignal>
#include <cstdlib>

#include "files.h"
#include "proc_text.h"
#include "support/fork_handlers.h"
#include "support/host_state.h"
#include "support/python_program.h"

namespace cudaclean::orphans {
namespace {

using ledger::Role;

constinit Lineage noted;
bool is_fork_server = false;
thread_local int forking_pid = 0;
thread_local int forking_session = 0;

// Nothing if we may not look.
std::optional<bool> has_run_id(int pid) {
  constexpr std::string_view kWanted("\0TORCHELASTIC_RUN_ID=", 21);
  const Descriptor file = Descriptor::open(ShortText("/proc/", pid, "/environ").c_str(), O_RDONLY);
  char buffer[4096];
  size_t matched = 1;
  long size = 0;
  bool any = false;
  while ((size = syscall(SYS_read, file.get(), buffer, sizeof buffer)) > 0) {
    any = true;
    for (const char letter : std::string_view(buffer, static_cast<size_t>(size))) {
      matched = letter == kWanted[matched] ? matched + 1 : static_cast<size_t>(letter == '\0');
      if (matched == kWanted.size()) return true;
    }
  }
  return any ? std::optional(false) : std::nullopt;
}

// False also where /proc does not tell.
bool ignores_hangup(int pid) {
  return (read_field(ShortText("/proc/", pid, "/status").c_str(), "SigIgn:", 16) >> (SIGHUP - 1) &
          1) != 0;
}

bool we_ignore_hangup() {
  struct sigaction now {};
  return sigaction(SIGHUP, nullptr, &now) == 0 && now.sa_handler == SIG_IGN;
}

// A wrapper script may outlive the launcher before it starts the rank, so the first process of a
// rank leaves a note for what follows: its own PID, and the launcher's PID and start time.
constexpr char kNoteName[] = "CUDACLEAN_LAUNCHER";

void leave_note(const Relative& launcher) {
  const ShortText note(getpid(), ":", launcher.pid, ":",
                       static_cast<int64_t>(launcher.start_ticks));
  setenv(kNoteName, note.c_str(), 1);
}

std::optional<Relative> launcher_in_note(const ProcStat& top) {
  const char* value = getenv(kNoteName);
  std::string_view note = value != nullptr ? value : "";
  if (leading_number<int>(take_until(note, ':')) != top.pid) return std::nullopt;
  const int pid = leading_number<int>(take_until(note, ':'));
  return Relative{pid, leading_number(note)};
}

std::optional<Relative> launcher_of(const ProcStat& top) {
  if (const auto noted_launcher = launcher_in_note(top)) return noted_launcher;
  // Under a shell the variable was set by hand.
  if (top.parent <= 1 || has_run_id(top.parent) != false || !is_python_program(top.parent))
    return std::nullopt;
  const auto parent = read_stat(top.parent);
  if (!parent) return std::nullopt;
  return Relative{parent->pid, parent->start_ticks};
}

Tie tie_of_rank() {
  constexpr int kMostGenerations = 32;
  if (getenv("TORCHELASTIC_RUN_ID") == nullptr) return {};
  const auto self = read_stat("/proc/self/stat");
  if (!self || self->pid != getpid()) return {};
  ProcStat top = *self;
  for (int generation = 0; generation < kMostGenerations && top.parent > 1; ++generation) {
    const auto parent = read_stat(top.parent);
    if (!parent || has_run_id(top.parent) != true) break;
    top = *parent;
  }
  const auto launcher = launcher_of(top);
  if (!launcher) return {};
  Tie tie;
  if (top.pid == self->pid) {
    leave_note(*launcher);
  } else {
    const bool under_nohup = we_ignore_hangup() && !ignores_hangup(top.pid);
    if (top.session != self->session || under_nohup) return {};
    tie.top_of_rank = {top.pid, top.start_ticks};
  }
  tie.role = Role::kRank;
  tie.launcher = *launcher;
  tie.session = self->session;
  tie.surely_torchrun = getenv("TORCHELASTIC_RESTART_COUNT") != nullptr;
  return tie;
}

// A spawned worker's launcher keeps its end of this pipe for as long as the worker lives.
bool pipe_is_forsaken(std::string_view code) {
  constexpr std::string_view kKey = "pipe_handle=";
  const size_t at = code.find(kKey);
  if (at == std::string_view::npos) return false;
  code.remove_prefix(at + kKey.size());
  pollfd pipe{leading_number<int>(code), POLLIN, 0};
  return poll(&pipe, 1, 0) == 1 && (pipe.revents & POLLHUP) != 0;
}

Tie tie_of_worker(std::string_view code) {
  is_fork_server = code.find("from multiprocessing.forkserver import main") < 16;
  if (!is_fork_server && !code.starts_with("from multiprocessing.spawn import spawn_main")) {
    return {};
  }
  Tie tie;
  tie.role = Role::kSpawnedWorker;
  tie.session = getsid(0);
  const int parent = getppid();
  if (pipe_is_forsaken(code) && !is_python_program(parent)) return tie;
  const auto stat = read_stat(parent);
  if (!stat || parent == 1) return {};
  tie.launcher = {parent, stat->start_ticks};
  return tie;
}

void before_fork() {
  const KeepErrno keep_errno;
  forking_pid = getpid();
  forking_session = getsid(0);
  prepare_witness();
}

void in_child() {
  const KeepErrno keep_errno;
  const Witness* witness = inherit_witness();
  noted.parent = forking_pid;
  if (std::exchange(is_fork_server, false)) return;  // it forks on its launcher's behalf
  const bool still_tied =
      noted.nearest.role != Role::kForkedWorker && noted.nearest.session == forking_session;
  noted.parents = still_tied ? noted.nearest : Tie{};
  noted.nearest = {};
  if (forking_pid == 1 || getppid() == 0) return;  // 0: the parent is outside our PID namespace
  noted.nearest.role = Role::kForkedWorker;
  noted.nearest.launcher.pid = forking_pid;
  noted.nearest.session = forking_session;
  noted.nearest.witness = witness;
}

// glibc passes a constructor the program's arguments.
[[gnu::constructor]] void note_lineage(int count, char** arguments) {
  const KeepErrno keep_errno;
  on_every_fork(before_fork, nullptr, in_child);
  at_quick_exit([] { testify(Testimony::kLeft); });
  noted.nearest = tie_of_rank();
  for (int at = 1; at + 1 < count; ++at) {
    if (std::string_view(arguments[at]) != "-c") continue;
    if (const Tie tie = tie_of_worker(arguments[at + 1]); tie.role != Role::kNone) {
      noted = {tie, noted.nearest, tie.launcher.pid};
    }
    break;
  }
}

}  // namespace

const Lineage& lineage() { return noted; }

}  // namespace cudaclean::orphans
