// Each GPU's memory: what NVML reports, beside what the ledgers explain.
#pragma once

#include <string>
#include <vector>

#include "diagnose/diagnosis.h"

namespace cudaclean {

struct GpuUse {
  const NvmlGpu* gpu = nullptr;
  uint64_t ledger_bytes = 0;       // of living processes, and of ended ones that are still held
  uint64_t unexplained_bytes = 0;  // contexts, modules, and processes without the shim
  uint64_t abandoned_bytes = 0;    // what ending the abandoned holders would free, as far as known
};

std::vector<GpuUse> gpu_use(const Snapshot& snapshot, const std::vector<Holder>& holders);

// Memory that NVML charges to no living holder.
uint64_t ownerless_bytes(const Snapshot& snapshot, const NvmlGpu& gpu);

// Whether the holder has this GPU's device file, or a context on it.
bool holds_gpu(const Holder& holder, const NvmlGpu& gpu);

// The GPU that a user means by NVML's index, or by the start of a UUID. Without NVML it is made up
// from the device files or the ledgers. Throws if there is none.
NvmlGpu find_gpu(const Snapshot& snapshot, const std::string& name);

}  // namespace cudaclean
