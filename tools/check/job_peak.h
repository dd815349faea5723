// The most that a job's processes held at once on one GPU.
#pragma once

#include "observe/ledger.h"

namespace cudaclean {

struct JobPeak {
  uint64_t bytes = 0;
  std::vector<const Ledger*> holders{};  // those that had memory on that GPU then
};

JobPeak peak_on_one_gpu(std::span<const Ledger> ledgers);

}  // namespace cudaclean
