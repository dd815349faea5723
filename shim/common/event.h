// Waiting that is safe in signal handlers and is no cancellation point.
#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <climits>

#include "clock.h"

namespace cudaclean {

// Set once, by anyone; any number of threads may wait for it.
class Event {
 public:
  void set() {
    word_.store(1);
    syscall(SYS_futex, &word_, FUTEX_WAKE_PRIVATE, INT_MAX, nullptr, nullptr, 0);
  }
  void reset() { word_.store(0); }
  bool is_set() const { return word_.load() != 0; }

  // False if `limit` passed first.
  bool wait(std::chrono::nanoseconds limit) {
    const Deadline deadline(limit);
    while (!is_set()) {
      const auto left = deadline.left();
      if (left.count() <= 0) return false;
      const timespec timeout = to_timespec(left);
      syscall(SYS_futex, &word_, FUTEX_WAIT_PRIVATE, 0, &timeout, nullptr, 0);
    }
    return true;
  }

  void wait() {
    while (!wait(std::chrono::hours(1))) {
    }
  }

 private:
  std::atomic<int> word_{0};
};

inline void sleep_for(std::chrono::nanoseconds time) { Event().wait(time); }

}  // namespace cudaclean
