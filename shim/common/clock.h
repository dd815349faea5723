// Safe in signal handlers.
#pragma once

#include <chrono>
#include <cstdint>
#include <ctime>

namespace cudaclean {

inline uint64_t to_ns(const timespec& time) {
  return static_cast<uint64_t>(time.tv_sec) * 1'000'000'000 + static_cast<uint64_t>(time.tv_nsec);
}

inline uint64_t clock_ns(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return to_ns(time);
}

// The clock of the ledger, and of process start times in /proc.
inline uint64_t now_ns() { return clock_ns(CLOCK_BOOTTIME); }

constexpr uint64_t after(uint64_t time_ns, std::chrono::nanoseconds span) {
  return time_ns + static_cast<uint64_t>(span.count());
}

// now_ns(), or a reading up to one tick of the kernel old, for a quarter of the cost. Not for
// signal handlers.
inline uint64_t recent_ns() {
  static thread_local uint64_t tick = 0;
  static thread_local uint64_t reading = 0;
  if (const uint64_t now = clock_ns(CLOCK_MONOTONIC_COARSE); now != tick) [[unlikely]] {
    tick = now;
    reading = now_ns();
  }
  return reading;
}

inline timespec to_timespec(std::chrono::nanoseconds time) {
  return {.tv_sec = time.count() / 1'000'000'000, .tv_nsec = time.count() % 1'000'000'000};
}

class Deadline {
 public:
  explicit Deadline(std::chrono::nanoseconds from_now)
      : at_(static_cast<int64_t>(clock_ns(CLOCK_MONOTONIC)) + from_now.count()) {}
  std::chrono::nanoseconds left() const {
    return std::chrono::nanoseconds(at_ - static_cast<int64_t>(clock_ns(CLOCK_MONOTONIC)));
  }
  bool passed() const { return left().count() <= 0; }

 private:
  int64_t at_;
};

}  // namespace cudaclean
