// Whom this process works for, noted at exec and at fork: later the launcher may be gone.
#pragma once

#include "ledger_format.h"
#include "orphans/witness.h"

namespace cudaclean::orphans {

struct Relative {
  int pid = 0;
  uint64_t start_ticks = 0;
};

struct Tie {
  ledger::Role role = ledger::Role::kNone;
  Relative launcher;                 // pid 0 if it was gone before we could look
  int session = 0;                   // this process's, at first
  Relative top_of_rank;              // the launcher's own child, if that is not this process
  bool surely_torchrun = false;      // the rank has more of its variables than one sets by hand
  const Witness* witness = nullptr;  // of a fork's parent
};

struct Lineage {
  Tie nearest;
  Tie parents;  // matters if the parent has no GPU, and so does not watch for itself
  int parent = 0;
};

const Lineage& lineage();

}  // namespace cudaclean::orphans
