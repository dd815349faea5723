#include "act/process_handle.h"

#include <gtest/gtest.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>

#include "event.h"
#include "proc_text.h"

namespace cudaclean {
namespace {

int start_sleeper() {
  const int pid = fork();
  if (pid == 0) {
    sleep(60);
    _exit(0);
  }
  return pid;
}

// As PID 1 of a namespace, where the next PID can be chosen. Returns the step that failed, or 0.
int reuse_a_pid() {
  if (mount("proc", "/proc", "proc", 0, nullptr) != 0) return 1;
  const int first = start_sleeper();
  const uint64_t started = read_stat(first).value_or(ProcStat()).start_ticks;
  const auto handle = ProcessHandle::open(first, started);
  if (!handle || handle->signal(SIGKILL) != 0 || waitpid(first, nullptr, 0) != first) return 2;
  sleep_for(std::chrono::milliseconds(20));  // start times count in ticks
  std::ofstream("/proc/sys/kernel/ns_last_pid") << first - 1;
  if (start_sleeper() != first) return 3;
  if (handle->lives() || handle->signal(SIGKILL) != ESRCH) return 4;
  if (ProcessHandle::open(first, started)) return 5;
  int status = 0;
  kill(first, SIGUSR1);
  waitpid(first, &status, 0);
  return WTERMSIG(status) == SIGUSR1 ? 0 : 6;
}

[[noreturn]] void in_new_namespace() {
  if (unshare(CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNS) != 0) _exit(7);
  if (fork() == 0) _exit(reuse_a_pid());
  int status = 0;
  wait(&status);
  _exit(WIFEXITED(status) ? WEXITSTATUS(status) : 8);
}

TEST(ProcessHandle, H6LeavesTheNextOwnerOfAPidUntouched) {
  EXPECT_EXIT(in_new_namespace(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace cudaclean
