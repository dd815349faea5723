// Runs in forked children: nothing here allocates.
#include "start/thread.h"

#include <sys/prctl.h>
#include <sys/stat.h>

#include "ending/ending.h"
#include "ending/hold.h"
#include "ending/python_shutdown.h"
#include "fork/guard.h"
#include "history/saver.h"
#include "keepers/keepers.h"
#include "orphans/lineage.h"
#include "orphans/watch.h"
#include "support/log.h"
#include "support/own_thread.h"
#include "support/settings.h"
#include "tracking/tracker.h"

namespace cudaclean::start {
namespace {

using namespace std::chrono_literals;
using ending::the_ending;

constinit orphans::Watch watch;
bool watching = false;
bool warned = false;  // so that a process and its forks say it once

// A process whose main thread has left ends with its last thread, which must not be ours.
bool only_this_thread_remains() {
  // The link goes with the main thread, which stays listed. A folder has two links of its own.
  char letter = 0;
  struct stat threads {};
  return readlink("/proc/self/exe", &letter, 1) < 0 && errno == ENOENT &&
         stat("/proc/self/task", &threads) == 0 && threads.st_nlink <= 2 + 2;
}

Condition describe_this_process() {
  Condition self{.only_forked =
                     tracking::own_header() == nullptr || tracking::own_header()->gpu_count == 0};
  the_ending.signals().describe(self);
  return self;
}

bool keep_watching(bool keeps_memory) {
  return watching = watching && watch.step(keeps_memory, describe_this_process);
}

void* run_in_owner(void* /*unused*/) {
  prctl(PR_SET_NAME, "cudaclean");
  ending::exempt_this_thread();
  while (!only_this_thread_remains()) {
    const bool often = watching || settings().exit_deadline > 0s;
    the_ending.serve(often ? 100ms : ending::is_python() ? 200ms : 1000ms);
    keep_watching(tracking::may_have_memory());
    const bool python_shuts_down = ending::python_shuts_down();
    the_ending.watch_exit(python_shuts_down, ending::python_threads_work());
    if (!python_shuts_down) keepers::answer_owner();
    tracking::own_header()->ending.seen_ns = now_ns();
    tracking::restore_files_if_removed();
    history::save_if_due();
  }
  the_ending.set_has_thread(false);
  return nullptr;
}

void* run_in_child(void* /*unused*/) {
  prctl(PR_SET_NAME, "cudaclean-watch");
  do sleep_for(100ms);
  while (!only_this_thread_remains() && keep_watching(true));
  return nullptr;
}

// What fits a task limit without us should fit with us. So under a low one a process gets a thread
// only if a setting asks for one.
bool has_room(bool owns_cuda) {
  return task_limit() > 512 ||
         (owns_cuda && (settings().always_release || settings().exit_deadline > 0s));
}

}  // namespace

void start_thread(bool owns_cuda) {
  watch.forget();
  if (forks::has_let_go()) return;
  const bool room = has_room(owns_cuda);
  watching = (room || owns_cuda) && watch.begin(owns_cuda);
  if (!room && watching && orphans::the_lineage.tie().role == ledger::Role::kRank) {
    log::warn(
        "the limit on tasks (ulimit -u or pids.max) is 512 or less, so pid %d starts no thread and "
        "will not end with its launcher. Raise the limit, or use cudaclean run.",
        getpid());
  }
  const bool wanted = room && (owns_cuda || watching);
  const bool started = wanted && start_own_thread(owns_cuda ? run_in_owner : run_in_child);
  if (owns_cuda) the_ending.set_has_thread(started);
  if (started == wanted || std::exchange(warned, true)) return;
  log::warn("cannot start a thread, so pid %d will not %s. The job runs on.", getpid(),
            watching ? "end with its launcher" : "free contexts when it ends");
}

}  // namespace cudaclean::start
