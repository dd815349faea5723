// A pool's workers all have one command line, which does not say whose they are.
#pragma once

#include "observe/snapshot.h"

namespace cudaclean {

// Gives each of them a title that names its job, such as: python train.py --lr 0.1 [worker]
void add_titles(Snapshot& snapshot);

// The same with no snapshot, for as long as the launcher lives.
void add_title(Ledger& ledger);

}  // namespace cudaclean
