// Who this process is, in terms that no other process has or will have. Shared with the tools.
#pragma once

#include <sys/stat.h>

#include "files.h"
#include "ledger_format.h"
#include "proc_text.h"

namespace cudaclean {

// The name of the process between a job and its `cudaclean oom`. It shares the job's memory, and so
// looks like a holder.
inline constexpr char kGoBetweenName[] = "cudaclean-oom";

inline ledger::Identity identify_this_process() {
  ledger::Identity self{};
  self.pid = getpid();
  self.parent_pid = getppid();
  self.session = getsid(0);
  self.uid = geteuid();
  constexpr size_t kBootIdLetters = 36;
  read_start("/proc/sys/kernel/random/boot_id", {self.boot_id, kBootIdLetters});
  struct stat status {};
  if (stat("/proc/self/ns/pid", &status) == 0) self.pid_namespace = status.st_ino;
  if (const auto stat = read_stat("/proc/self/stat")) {
    self.start_ticks = stat->start_ticks;
    self.stack_start = stat->stack_start;
  }
  return self;
}

}  // namespace cudaclean
