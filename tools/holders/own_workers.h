// Which of a GPU's other holders belong to the same job as one process.
#pragma once

#include "holders/overview.h"

namespace cudaclean {

// Those below it, those of its launcher, and those of the same `run` or `check`. The largest first.
std::vector<Row> own_workers(const Snapshot& snapshot, const Ledger& ledger, const GpuRows& gpu);

}  // namespace cudaclean
