// Looks at the machine again and again, for an exporter that runs for months.
#pragma once

#include <chrono>
#include <string>

#include "observe/nvml.h"

namespace cudaclean {

class MetricsCollector {
 public:
  // Returns in bounded time, and always with a valid page.
  std::string collect();

 private:
  std::chrono::nanoseconds nvml_timeout_ = nvml_timeout();
  std::chrono::nanoseconds nvml_rest_{};
  std::chrono::steady_clock::time_point ask_nvml_at_;
};

}  // namespace cudaclean
