// The CUDACLEAN_* variables.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

#include "orphans_setting.h"

namespace cudaclean {

struct Settings {
  std::string ledger_folder;
  bool history;
  std::string history_folder;  // empty if the environment names none
  std::string device_folder;
  std::string own_code;
  std::string job;
  bool drop_on_fork;
  bool release;
  bool always_release;
  std::chrono::nanoseconds release_deadline;
  Orphans orphans;
  bool under_mps;
  std::optional<std::chrono::nanoseconds> grace;
  std::chrono::nanoseconds exit_deadline;  // 0 for none
  bool native_stacks;
  bool python_stacks;
  bool tensors;
  bool keepers;
  std::string allocator_settings;  // PyTorch's variable as NAME=value, if it is set
  uint64_t limit_bytes;            // 0 for none
  std::chrono::nanoseconds explain_deadline;
  bool shows_warnings;
};

// Reads the environment, sets up the log and warns of bad values. Called when CUDA comes up, so
// that the shells and tools around a job stay silent.
void load_settings();

// CUDACLEAN_CUPY, which is needed before CUDA is up.
bool is_cupy_wanted();

// Only after load_settings().
const Settings& settings();

}  // namespace cudaclean
