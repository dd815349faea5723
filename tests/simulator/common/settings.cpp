#include "common/settings.h"

#include <cstdlib>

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

}  // namespace cudasim
