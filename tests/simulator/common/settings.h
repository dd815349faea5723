// Reading the CUDASIM_* variables.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace cudasim {

// The variable's value, or "" if it is not set.
std::string Setting(const char* name);
std::vector<std::string> ListSetting(const char* name);
uint64_t Number(const std::string& text);
uint64_t NumberSetting(const char* name, uint64_t otherwise);
// In nanoseconds, from seconds, a number with "ms", "s" or "m", or "forever". 0 if it is not set.
uint64_t TimeSetting(const char* name);

}  // namespace cudasim
