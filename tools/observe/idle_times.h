// Since when processes have left their GPUs idle. An exporter keeps this in a file that every user
// may read.
#pragma once

#include <cstdint>
#include <map>

namespace cudaclean {

struct ProcessOnGpu {
  int pid = 0;
  uint64_t start_ticks = 0;
  int gpu = 0;  // NVML's index

  auto operator<=>(const ProcessOnGpu&) const = default;
};
using IdleTimes = std::map<ProcessOnGpu, uint64_t>;

// Root's, or else our own. Empty if no exporter has looked in the last ten minutes.
IdleTimes read_idle_times();

// A failure only loses the times.
void write_idle_times(const IdleTimes& times);

}  // namespace cudaclean
