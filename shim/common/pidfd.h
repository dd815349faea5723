// pidfd calls, which older C libraries lack. Shared with the tools.
#pragma once

#include "files.h"

namespace cudaclean {

inline Descriptor open_pidfd(int pid) {
  constexpr long kPidfdOpen = 434;  // the same on every architecture
  return Descriptor(static_cast<int>(syscall(kPidfdOpen, pid, 0)));
}

inline long signal_pidfd(const Descriptor& pidfd, int signal) {
  constexpr long kPidfdSendSignal = 424;
  return syscall(kPidfdSendSignal, pidfd.get(), signal, nullptr, 0);
}

}  // namespace cudaclean
