// The tools' settings that are times.
#pragma once

#include <fmt/core.h>

#include <cstdlib>
#include <stdexcept>

#include "units.h"

namespace cudaclean {

// Nothing if the variable is not set. Throws if it is no time.
inline std::optional<std::chrono::nanoseconds> time_setting(const char* name) {
  const char* text = std::getenv(name);
  if (text == nullptr || *text == '\0') return std::nullopt;
  if (const auto time = parse_time(text)) return time;
  throw std::runtime_error(fmt::format("{}={} is not a time such as 30s", name, text));
}

}  // namespace cudaclean
