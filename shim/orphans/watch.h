// Ends this worker when its launcher has abandoned it. Runs in forked children: nothing allocates.
#pragma once

#include <optional>

#include "countdown.h"
#include "orphans/chain.h"

namespace cudaclean::orphans {

class Watch {
 public:
  // Asked only once the worker is abandoned.
  using Describe = Condition (*)();

  // When CUDA has come up, and again in each forked holder. False if there is no one to watch.
  bool begin(bool owns_cuda);

  // Ten times a second; it never waits. False once there is nothing more to do.
  bool step(bool keeps_memory, Describe describe);

  // Lets go of all that a parent's watch has open.
  void forget();

 private:
  bool look(Describe describe);
  bool has_been_seen_idle();

  Chain chain_;
  bool may_end_ = false;
  bool goes_first_ = false;
  bool has_announced_ = false;
  bool is_abandoned_ = false;
  struct CpuReading {
    uint64_t time_ns;
    uint64_t cpu_ns;
  };
  std::optional<CpuReading> last_reading_;
  bool has_told_of_doubt_ = false;
  std::optional<Countdown> countdown_;  // set once the worker is being ended
};

}  // namespace cudaclean::orphans
