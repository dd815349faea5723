#include "common/settings.h"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <map>

namespace cudasim {

std::string Setting(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

std::vector<std::string> ListSetting(const char* name) {
  const std::string text = Setting(name);
  std::vector<std::string> items;
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find(',', start), text.size());
    items.push_back(text.substr(start, end - start));
    start = end + 1;
  }
  return items;
}

uint64_t Number(const std::string& text) { return std::strtoull(text.c_str(), nullptr, 10); }

uint64_t NumberSetting(const char* name, uint64_t otherwise) {
  const std::string text = Setting(name);
  return text.empty() ? otherwise : Number(text);
}

uint64_t TimeSetting(const char* name) {
  const std::string text = Setting(name);
  if (text == "forever") return UINT64_MAX;
  const std::map<std::string, double> units = {{"", 1e9}, {"ms", 1e6}, {"s", 1e9}, {"m", 60e9}};
  char* unit = nullptr;
  const double count = std::strtod(text.c_str(), &unit);
  if (!units.contains(unit) || !(count >= 0 && count < 1e6)) {
    std::fprintf(stderr, "cudasim: %s=%s is not a time such as 25s, or forever\n", name,
                 text.c_str());
    _exit(2);
  }
  return uint64_t(count * units.at(unit));
}

}  // namespace cudasim
