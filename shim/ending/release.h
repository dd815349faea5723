// Frees what the program left on the GPU.
#pragma once

#include "ledger_format.h"

namespace cudaclean::ending {

enum class Afterwards { kNothingRuns, kProgramRunsOn };

// Holds the program's threads, and frees on a thread of its own, which is abandoned at the
// deadline. The threads stay held. The result is also in the ledger.
ledger::Release release(Afterwards afterwards);

}  // namespace cudaclean::ending
