#include "ending/warden.h"

#include <sys/prctl.h>
#include <sys/stat.h>

#include "ending/exit.h"
#include "ending/hold.h"
#include "ending/python_shutdown.h"
#include "ending/release.h"
#include "ending/signals.h"
#include "event.h"
#include "support/log.h"
#include "tracking/tracker.h"

namespace cudaclean::ending {
namespace {

std::atomic<bool> taken{false};
std::atomic<Task> task{Task::kNone};
int task_status = 0;
Event asked;
std::atomic<pid_t> guarded{0};

void keep_ledger() {
  tracking::own_header()->ending.seen_ns = now_ns();
  tracking::own_tracker()->writer.file().restore_if_removed();
}

void* run_warden(void* /*unused*/) {
  prctl(PR_SET_NAME, "cudaclean");
  exempt_this_thread();
  while (!asked.wait(std::chrono::milliseconds(is_python() ? 200 : 1000))) {
    follow_python_shutdown();
    keep_ledger();
    if (only_our_threads_remain(1) && !taken.exchange(true)) return nullptr;
  }
  if (task == Task::kReleaseAtExit) {
    release_and_see_exit_through(task_status);
    Event().wait();
  }
  if (task == Task::kReleaseOverdue) {
    release_overdue();
    Event().wait();
  }
  release(Afterwards::kNothingRuns);
  end_by_signal(task_status);
}

}  // namespace

bool only_our_threads_remain(unsigned count) {
  // The link goes with the main thread, which stays listed. A folder has two links of its own.
  char letter = 0;
  struct stat threads {};
  return readlink("/proc/self/exe", &letter, 1) < 0 && errno == ENOENT &&
         stat("/proc/self/task", &threads) == 0 && threads.st_nlink <= 2 + 1 + count;
}

bool start_own_thread(void* (*run)(void*)) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t thread{};
  const int error = pthread_create(&thread, nullptr, run, nullptr);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (error == 0) pthread_detach(thread);
  return error == 0;
}

bool is_first_want_of_a_thread() {
  static std::atomic<bool> wanted_before{false};
  return !wanted_before.exchange(true);
}

bool start_warden() {
  if (start_own_thread(run_warden)) {
    guarded = getpid();
  } else if (is_first_want_of_a_thread()) {
    log::warn(
        "cannot start a thread, so it will not free contexts when the job ends. The job runs on.");
  }
  return has_warden();
}

bool has_warden() { return guarded == getpid(); }

bool ask_warden(Task wanted, int status) {
  if (taken.exchange(true)) return false;
  task_status = status;
  task = wanted;
  asked.set();
  return true;
}

}  // namespace cudaclean::ending
