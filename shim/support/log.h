// The shim's messages. They use no stdio and hold no descriptor between messages.
#pragma once

#include <string>

namespace cudaclean::log {

// An empty `file` means standard error. Until this is called, warnings go there.
void configure(const std::string& level, const std::string& file);

[[gnu::format(printf, 1, 2)]] void warn(const char* format, ...) noexcept;
[[gnu::format(printf, 1, 2)]] void info(const char* format, ...) noexcept;
[[gnu::format(printf, 1, 2)]] void debug(const char* format, ...) noexcept;

}  // namespace cudaclean::log
