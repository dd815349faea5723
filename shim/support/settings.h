// The CUDACLEAN_* variables.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace cudaclean {

struct Settings {
  std::string ledger_folder;
  std::string device_folder = "/dev";
  std::string job;
  bool drop_on_fork = true;
  bool release = true;
  std::chrono::nanoseconds release_deadline = std::chrono::seconds(2);
  bool end_orphans = true;
  std::chrono::nanoseconds grace = std::chrono::seconds(10);
  std::chrono::nanoseconds exit_deadline{0};  // 0 for none
  bool native_stacks = true;
  bool python_stacks = true;
  uint64_t limit_bytes = 0;  // 0 for none
  std::chrono::nanoseconds explain_deadline = std::chrono::seconds(2);
  bool shows_warnings = true;
};

// Reads the environment, sets up the log and warns of bad values. Called when CUDA comes up, so
// that the shells and tools around a job stay silent.
void load_settings();

// Only after load_settings().
const Settings& settings();

}  // namespace cudaclean
