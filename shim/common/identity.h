// Who this process is, in terms that no other process has or will have. Shared with the tools.
#pragma once

#include <sys/stat.h>

#include "files.h"
#include "ledger_format.h"
#include "proc_text.h"

namespace cudaclean {

// The name of the process between a job and a `cudaclean` that it runs. It shares the job's memory,
// and so looks like a holder.
inline constexpr char kGoBetweenName[] = "cudaclean-oom";

// 0 if that cannot be told. An old gVisor gives each of these files a number of its own.
inline uint64_t own_pid_namespace() {
  struct stat of_process {};
  struct stat of_thread {};
  if (stat("/proc/self/ns/pid", &of_process) != 0) return 0;
  const bool differs =
      stat("/proc/thread-self/ns/pid", &of_thread) == 0 && of_thread.st_ino != of_process.st_ino;
  return differs ? 0 : of_process.st_ino;
}

inline ledger::Identity identify_this_process() {
  ledger::Identity self{};
  self.pid = getpid();
  self.parent_pid = getppid();
  self.session = getsid(0);
  self.uid = geteuid();
  constexpr size_t kBootIdLetters = 36;
  read_start("/proc/sys/kernel/random/boot_id", {self.boot_id, kBootIdLetters});
  self.pid_namespace = own_pid_namespace();
  if (const auto stat = read_stat("/proc/self/stat")) {
    self.start_ticks = stat->start_ticks;
    self.stack_start = stat->stack_start;
  }
  return self;
}

}  // namespace cudaclean
