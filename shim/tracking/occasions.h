// Moments at which the search for keepers or the history has work. They need the tracker, which so
// cannot call them by name. Each may be called under a pool's lock, and under none of ours.
#pragma once

#include <atomic>

namespace cudaclean::tracking {

struct Occasions {
  using Call = void (*)() noexcept;
  static void nothing() noexcept {}

  std::atomic<Call> site_has_doubled{nothing};
  std::atomic<Call> pinned_memory_made{nothing};
  std::atomic<Call> ran_out{nothing};
  std::atomic<Call> told_of_failure{nothing};
};

}  // namespace cudaclean::tracking
