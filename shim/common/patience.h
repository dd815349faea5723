// How long a process that is to be ended gets, so that its checkpoint is whole. It reads only
// /proc, so a dead mount cannot hang it, and it allocates nothing.
#pragma once

#include <bitset>

#include "clock.h"

namespace cudaclean {

class Patience {
 public:
  // What counts as writing. Before the process is told to end, its logs never do.
  enum class Heed {
    kBulk,      // before a TERM that it handles: a fast stream of data
    kMoves,     // before a TERM that ends it at once: also an open file that grows
    kAnything,  // once it has been told: also small files, and any that it has opened since
  };

  Patience(int pid, Heed heed, std::chrono::nanoseconds at_least = {});

  // To be asked ten times a second or more. True once `at_least` has passed and the process is not
  // writing, and in any case 60 s after that.
  bool is_over();

 private:
  struct Look {
    std::bitset<8192> paths;  // of all that is open for writing, by hash
    uint64_t positions = 0;   // the sum over what is not a log; 0 if no such file is open
    int64_t bytes = 0;        // written to storage, less the logs' share
  };
  Look look() const;

  int pid_;
  Heed heed_;
  Look first_ = look();
  uint64_t positions_ = first_.positions;
  int64_t most_bytes_ = first_.bytes;
  uint64_t wrote_ns_ = 0;
  Deadline next_look_{{}};
  Deadline earliest_;
  Deadline latest_;
};

}  // namespace cudaclean
