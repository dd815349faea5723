#include "units.h"

#include <array>
#include <cinttypes>
#include <cstdio>
#include <span>

namespace cudaclean {
namespace {

struct Unit {
  std::string_view name;
  uint64_t scale;
};

constexpr uint64_t kSecond = 1'000'000'000;
constexpr uint64_t kLargest = uint64_t{1} << 61;  // leaves room to add a clock reading
constexpr uint64_t kK = 1024, kM = kK * kK, kG = kM * kK, kT = kG * kK;

constexpr Unit kSizeUnits[] = {{"", 1},    {"b", 1},    {"k", kK},   {"kb", kK},  {"kib", kK},
                               {"ki", kK}, {"m", kM},   {"mb", kM},  {"mib", kM}, {"mi", kM},
                               {"g", kG},  {"gb", kG},  {"gib", kG}, {"gi", kG},  {"t", kT},
                               {"tb", kT}, {"tib", kT}, {"ti", kT}};
constexpr Unit kTimeUnits[] = {{"", kSecond},         {"ms", kSecond / 1000}, {"s", kSecond},
                               {"sec", kSecond},      {"m", 60 * kSecond},    {"min", 60 * kSecond},
                               {"h", 3600 * kSecond}, {"d", 86400 * kSecond}};

// By hand, because strtod follows the host's locale and takes signs, exponents and "nan".
std::optional<uint64_t> parse_quantity(std::string_view raw, std::span<const Unit> units) {
  const std::string text = normalized(raw);
  __uint128_t digits = 0;
  __uint128_t divisor = 1;
  int digit_count = 0;
  bool fraction = false;
  size_t at = 0;
  for (; at < text.size(); ++at) {
    if (text[at] == '.' && !fraction) {
      fraction = true;
    } else if (text[at] >= '0' && text[at] <= '9') {
      if (++digit_count > 20) return std::nullopt;
      digits = digits * 10 + static_cast<unsigned>(text[at] - '0');
      if (fraction) divisor *= 10;
    } else {
      break;
    }
  }
  if (digit_count == 0) return std::nullopt;
  const std::string suffix = normalized(std::string_view(text).substr(at));
  for (const Unit& unit : units) {
    if (unit.name != suffix) continue;
    const __uint128_t value = digits * unit.scale / divisor;
    if (value <= kLargest) return static_cast<uint64_t>(value);
  }
  return std::nullopt;
}

}  // namespace

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

std::string normalized(std::string_view text) {
  std::string result(trimmed(text));
  for (char& letter : result) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return result;
}

std::optional<uint64_t> parse_size(std::string_view text) {
  return parse_quantity(text, kSizeUnits);
}

std::optional<std::chrono::nanoseconds> parse_time(std::string_view text) {
  const auto value = parse_quantity(text, kTimeUnits);
  if (!value) return std::nullopt;
  return std::chrono::nanoseconds(*value);
}

std::string format_size(uint64_t bytes) {
  if (bytes < kK) return std::to_string(bytes) + " B";
  constexpr std::array kNames = {"KiB", "MiB", "GiB", "TiB"};
  const auto tenths_of = [bytes](size_t unit) {
    const uint64_t scale = kK << (10 * unit);
    return static_cast<uint64_t>((__uint128_t{bytes} * 10 + scale / 2) / scale);
  };
  size_t unit = 0;
  while (unit + 1 < kNames.size() && tenths_of(unit) >= 10 * kK) ++unit;
  char text[48];
  std::snprintf(text, sizeof text, "%" PRIu64 ".%" PRIu64 " %s", tenths_of(unit) / 10,
                tenths_of(unit) % 10, kNames[unit]);
  return text;
}

std::string format_time(std::chrono::nanoseconds time) {
  const int64_t ms = time.count() < 0 ? 0 : time.count() / 1'000'000;
  const int64_t seconds = ms / 1000;
  if (ms < 1000) return std::to_string(ms) + " ms";
  if (seconds < 120) return std::to_string(seconds) + " s";
  if (seconds < 7200) return std::to_string(seconds / 60) + " min";
  if (seconds < 172800) return std::to_string(seconds / 3600) + " h";
  return std::to_string(seconds / 86400) + " days";
}

}  // namespace cudaclean
