// Looks at the machine again and again, for an exporter that runs for months.
#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "observe/nvml.h"

namespace cudaclean {

// Both calls return in bounded time, and always with a valid page.
class MetricsCollector {
 public:
  explicit MetricsCollector(bool by_user) : by_user_(by_user) {}

  std::string collect();

  // For a scraper, which gives up sooner than NVML may take to start. A look that is slow goes on,
  // and the last whole page is served meanwhile.
  std::string collect_promptly();

 private:
  void begin_look();
  // False if it is still going on after that time.
  bool end_look(std::chrono::nanoseconds time);
  std::string page_without_nvml() const;

  const bool by_user_;
  const NvmlTimeout nvml_timeout_ = nvml_timeout();
  std::chrono::nanoseconds nvml_rest_{};
  Deadline next_question_{{}};
  std::unique_ptr<AskedChild> look_;
  Deadline look_limit_{{}};
  Deadline look_expiry_{{}};
  bool look_asks_nvml_ = false;
  std::string page_;
  Deadline page_expiry_{{}};
};

}  // namespace cudaclean
