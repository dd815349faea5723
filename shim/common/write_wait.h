// How long a process's output holds back its next signal, so that a checkpoint is whole. This is a
// pure function of the looks that it is given. Times are those of now_ns().
#pragma once

#include <chrono>

#include "output_meter.h"

namespace cudaclean {

inline constexpr std::chrono::seconds kLongestPause(3);  // as between two shards
inline constexpr std::chrono::minutes kLongestFlow(30);
inline constexpr std::chrono::minutes kLongestTrickle(1);

class WriteWait {
 public:
  // What counts besides a flow of data. Before the process is told to end, its logs never do.
  enum class Heed {
    kOnlyFlows,  // before a TERM that it handles
    kFiles,      // before a signal that ends it at once: a file that grows, however slowly
    kAnything,   // once it has been told: also small files, and any that it has opened since
  };

  // The signal is due at `due_ns`, and the limits count from then.
  WriteWait(Heed heed, bool may_be_writing, uint64_t now_ns, uint64_t due_ns);

  void take(const Output& output, uint64_t now_ns);

  // Writing holds the signal back until then, unless more is seen. 0 if there is no sign of any.
  uint64_t until_ns() const;
  // When the signal comes if the process goes on as it is.
  uint64_t limit_ns(uint64_t now_ns) const;

 private:
  Heed heed_;
  uint64_t due_ns_;
  uint64_t second_began_ns_;
  uint64_t bytes_in_second_ = 0;
  uint64_t flow_until_ns_ = 0;
  uint64_t stall_until_ns_ = 0;
  uint64_t trickle_until_ns_ = 0;
};

}  // namespace cudaclean
