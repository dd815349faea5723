// Where a history lies, and how often a running process renews its entry. Shared with the tools.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <string>

namespace cudaclean {

inline std::string history_below_home(const std::string& home) {
  return home + "/.local/state/cudaclean";
}

// `chosen` is CUDACLEAN_HISTORY. Empty if the environment names no folder. It touches none.
inline std::string history_folder_for(const std::string& chosen) {
  if (!chosen.empty()) return chosen;
  if (const char* state = secure_getenv("XDG_STATE_HOME"); state != nullptr && *state == '/')
    return state + std::string("/cudaclean");
  const char* home = secure_getenv("HOME");
  return home != nullptr && *home == '/' ? history_below_home(home) : "";
}

// Memory settles early in a job's life, so the first saves are close together.
constexpr uint64_t time_to_next_save(uint64_t age_ns) {
  constexpr uint64_t kSecond = 1'000'000'000;
  return std::clamp(3 * std::min(age_ns, 600 * kSecond), 2 * kSecond, 600 * kSecond);
}

}  // namespace cudaclean
