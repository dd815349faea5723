// The shim's only lock, for sections of some tens of nanoseconds.
#pragma once

#include <atomic>

#include "event.h"
#include "support/host_state.h"

namespace cudaclean {

// A mutex would put a contending thread to sleep at once, which costs a hundred times the section,
// and needs a second atomic operation to unlock. This one spins first. It then naps, so that an
// owner which has lost its core gets it back whatever its priority.
class ShortLock {
 public:
  void unlock() {
    held_by_this_thread = false;
    taken_.store(false, std::memory_order_release);
  }
  void lock() {
    if (!try_lock()) [[unlikely]]
      wait_and_lock();
    held_by_this_thread = true;
  }

  static inline thread_local bool held_by_this_thread = false;  // for tests/checked/

 private:
  bool try_lock() { return !taken_.exchange(true, std::memory_order_acquire); }
  [[gnu::noinline]] void wait_and_lock() {
    constexpr int kSpins = 500;
    for (int spins = 0; taken_.load(std::memory_order_relaxed) || !try_lock();) {
      if (spins == kSpins) {
        const KeepErrno keep_errno;
        sleep_for(std::chrono::microseconds(50));
        continue;
      }
      ++spins;
#if defined(__x86_64__)
      __builtin_ia32_pause();
#else
      asm volatile("isb");
#endif
    }
  }

  std::atomic<bool> taken_{false};
};

}  // namespace cudaclean
