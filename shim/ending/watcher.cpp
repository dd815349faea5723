// Runs in forked children, and while the program's threads are held.
#include "ending/watcher.h"

#include <sys/prctl.h>

#include <csignal>

#include "ending/exit.h"
#include "ending/hold.h"
#include "ending/warden.h"
#include "event.h"
#include "file_writing.h"
#include "orphans/launcher.h"
#include "proc_text.h"
#include "support/log.h"
#include "support/settings.h"
#include "tracking/tracker.h"

namespace cudaclean::ending {
namespace {

using orphans::has_ledger;
using orphans::Launcher;
using orphans::lineage;
using orphans::testify;
using orphans::Testimony;
using orphans::Tie;
using News = Launcher::News;
using std::chrono::milliseconds;

constinit Launcher nearest;
constinit Launcher parents;

// False if the program has finished meanwhile: we must not keep its process alive.
bool pause_for(milliseconds time) {
  sleep_for(time);
  return !only_our_threads_remain(has_warden() ? 2 : 1);
}

bool wait_for_writes(const Deadline& cap) {
  while (!cap.passed() && is_writing_a_file(getpid())) {
    if (!pause_for(milliseconds(10))) return false;
  }
  return true;
}

void note_in_ledger(const Tie& tie) {
  if (ledger::Header* header = tracking::own_header()) {
    header->launcher = {tie.launcher.pid, tie.role, tie.launcher.start_ticks, 0};
  }
}

void announce(const Launcher& launcher) {
  note_in_ledger(launcher.tie());
  if (ledger::Header* header = tracking::own_header()) {
    ledger::publish(header->launcher.lost_ns, now_ns());
  }
  const int pid = launcher.tie().launcher.pid;
  log::warn("the launcher of pid %d%s %s. %s", getpid(),
            (pid != 0 ? ShortText(", pid ", pid, ",") : ShortText("")).c_str(),
            launcher.fate() == Fate::kKilled ? "was killed" : "is gone",
            settings().end_orphans
                ? "Ending this worker; to keep such workers, set CUDACLEAN_ORPHANS=report."
                : "This worker runs on; if it holds GPU memory, to end it: cudaclean reap --yes");
}

void end_this_worker() {
  testify(Testimony::kCutShort);
  if (!wait_for_writes(Deadline(kLongestWaitForWrites))) return;
  syscall(SYS_kill, getpid(), SIGTERM);
  for (const Deadline grace(settings().grace); !grace.passed();) {
    if (!pause_for(milliseconds(20))) return;
  }
  if (wait_for_writes(Deadline(kLongestWaitForWrites))) syscall(SYS_kill, getpid(), SIGKILL);
}

// False once there is nothing more to learn.
bool watch_launchers() {
  const Launcher* lost = &nearest;
  News news = nearest.look();
  if (news == News::kNone && parents.tie().role != ledger::Role::kNone) {
    const News of_parents = parents.look();
    if (of_parents == News::kAbandoned && getsid(0) == nearest.tie().session &&
        !has_ledger(lineage().parent)) {
      news = of_parents;
      lost = &parents;
    } else if (of_parents != News::kNone) {
      parents.forget();
    }
  }
  if (news == News::kAbandoned) {
    announce(*lost);
    if (settings().end_orphans) end_this_worker();
  }
  return news == News::kNone;
}

bool has_exit_deadline() { return has_warden() && settings().exit_deadline.count() > 0; }

bool exit_is_overdue() {
  const uint64_t since = std::atomic_ref(tracking::own_header()->ending.exiting_ns);
  return since != 0 && std::chrono::nanoseconds(now_ns() - since) >= settings().exit_deadline;
}

void* run_watcher(void* /*unused*/) {
  prctl(PR_SET_NAME, "cudaclean-watch");
  exempt_this_thread();
  bool watching = true;
  while ((watching || has_exit_deadline()) && pause_for(milliseconds(100))) {
    watching = watching && watch_launchers();
    if (has_exit_deadline() && exit_is_overdue() &&
        wait_for_writes(Deadline(kLongestWaitForWrites))) {
      cut_exit_short();
    }
  }
  return nullptr;
}

}  // namespace

void start_watcher() {
  const KeepErrno keep_errno;
  nearest.follow(lineage().nearest);
  // The parent of a fork after CUDA watches for itself.
  parents.follow(has_warden() ? lineage().parents : Tie{});
  note_in_ledger(nearest.tie());
  // A forked worker has its parent's word instead.
  const ledger::Role role = nearest.tie().role;
  if (role != ledger::Role::kNone && role != ledger::Role::kForkedWorker && proc_is_partial()) {
    log::warn(
        "this kernel (gVisor, most likely) does not tell how a process ended, so pid %d may take "
        "a launcher that left for one that vanished. To keep such workers, set "
        "CUDACLEAN_ORPHANS=report.",
        getpid());
  }
  if (role == ledger::Role::kNone && !has_exit_deadline()) return;
  if (!start_own_thread(run_watcher) && is_first_want_of_a_thread()) {
    log::warn("cannot start a thread, so pid %d will not end with its launcher. The job runs on.",
              getpid());
  }
}

}  // namespace cudaclean::ending
