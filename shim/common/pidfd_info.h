// How a process ended, for one that is not its parent. Allocates nothing.
#pragma once

#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>
#include <optional>

namespace cudaclean {

// The kernel's struct pidfd_info, which older headers lack. Linux 6.15 added the exit code.
struct PidfdInfo {
  static constexpr uint64_t kExit = 1U << 3;
  uint64_t mask = kExit;
  uint64_t cgroup = 0;
  uint32_t ids[11] = {};
  int32_t exit_code = 0;
};
static_assert(sizeof(PidfdInfo) == 64);

inline bool get_info(int pidfd, PidfdInfo& info) {
  return syscall(SYS_ioctl, pidfd, _IOWR(0xFF, 11, PidfdInfo), &info) == 0;
}

// As waitpid gives it. It is known only once the parent has collected it.
inline std::optional<int> wait_status_by(int pidfd) {
  PidfdInfo info;
  return get_info(pidfd, info) && (info.mask & PidfdInfo::kExit) != 0
             ? std::optional(info.exit_code)
             : std::nullopt;
}

}  // namespace cudaclean
