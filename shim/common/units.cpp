#include "units.h"

#include <algorithm>
#include <array>
#include <cinttypes>
#include <cstdio>
#include <span>

#include "files.h"

namespace cudaclean {
namespace {

struct Unit {
  std::string_view names;
  uint64_t scale;
};

constexpr uint64_t kSecond = 1'000'000'000;
constexpr uint64_t kLargest = uint64_t{1} << 61;  // leaves room to add a clock reading
constexpr uint64_t kK = 1024, kM = kK * kK, kG = kM * kK, kT = kG * kK;
constexpr uint64_t kLeastBareBytes = kM;  // more than any GPU has of MiB, which Slurm counts in

constexpr Unit kSizeUnits[] = {
    {"b", 1}, {"k kb ki kib", kK}, {"m mb mi mib", kM}, {"g gb gi gib", kG}, {"t tb ti tib", kT}};
constexpr Unit kTimeUnits[] = {{"s sec secs second seconds", kSecond},
                               {"ms msec millisecond milliseconds", kSecond / 1000},
                               {"m min mins minute minutes", 60 * kSecond},
                               {"h hr hrs hour hours", 3600 * kSecond},
                               {"d day days", 86400 * kSecond}};

std::string_view take_any_of(std::string_view& text, std::string_view letters) {
  const std::string_view taken = text.substr(0, text.find_first_not_of(letters));
  text = trimmed(text.substr(taken.size()));
  return taken;
}

bool is_bare(std::string_view text) {
  text = trimmed(text);
  return !take_any_of(text, "0123456789.").empty() && text.empty();
}

// Takes a number and its unit off `text`. A bare number is in the first unit, if that is allowed.
// By hand, because strtod follows the host's locale and takes signs, exponents and "nan".
std::optional<uint64_t> take_quantity(std::string_view& text, std::span<const Unit> units,
                                      bool may_be_bare) {
  std::string_view fraction = take_any_of(text, "0123456789.");
  const std::string digits = std::string(take_until(fraction, '.')).append(fraction);
  if (digits.empty() || digits.size() > 19 || digits.find('.') != digits.npos) return std::nullopt;
  const std::string_view name = take_any_of(text, "abcdefghijklmnopqrstuvwxyz");
  const auto unit = std::ranges::find_if(units, [&](const Unit& unit) {
    return name.empty() ? may_be_bare && text.empty() : is_among(name, unit.names);
  });
  if (unit == units.end()) return std::nullopt;
  __uint128_t value = __uint128_t{leading_number(digits)} * unit->scale;
  for (size_t place = 0; place < fraction.size(); ++place) value /= 10;
  // Rounding must not turn something into 0, which often means "off", nor 1.5 into one byte.
  const bool has_fraction = fraction.find_first_not_of('0') != fraction.npos;
  if (has_fraction && value < (unit->scale == 1 ? kLeastBareBytes : 1)) return std::nullopt;
  return value <= kLargest ? std::optional<uint64_t>(value) : std::nullopt;
}

// Slurm's M:S, H:M:S, D-H, D-H:M and D-H:M:S, with a unit in the place of each mark.
std::string with_units(std::string text) {
  const auto colons = std::ranges::count(text, ':');
  const bool has_days = text.find('-') != text.npos;
  if (text.find_first_not_of("0123456789:-") != text.npos || (colons == 0 && !has_days) ||
      text.ends_with(':'))
    return text;
  std::string_view units = has_days ? "dhms" : colons == 1 ? "ms" : "hms";
  text += ':';
  for (char& letter : text) {
    if (units.empty() || letter != (units[0] == 'd' ? '-' : ':')) continue;
    letter = units[0];
    units.remove_prefix(1);
  }
  return text;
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

std::optional<uint64_t> parse_size(std::string_view raw) {
  const std::string text = normalized(raw);
  std::string_view rest = text;
  const auto bytes = take_quantity(rest, kSizeUnits, true);
  return rest.empty() ? bytes : std::nullopt;
}

std::optional<uint64_t> parse_large_size(std::string_view text) {
  const auto bytes = parse_size(text);
  const bool lacks_unit = bytes && *bytes != 0 && *bytes < kLeastBareBytes && is_bare(text);
  return lacks_unit ? std::nullopt : bytes;
}

std::string expected_size(std::string_view text) {
  std::string usual = "a size such as 8GiB";
  if (trimmed(text).ends_with('%')) return usual + " (a percentage is not supported)";
  if (!is_bare(text)) return usual;
  return usual + " (with no unit it counts bytes, not GiB, MiB or a fraction of the GPU)";
}

std::optional<std::chrono::nanoseconds> parse_time(std::string_view raw) {
  const std::string text = with_units(normalized(raw));
  std::string_view rest = text;
  uint64_t sum = 0;
  do {
    const auto part = take_quantity(rest, kTimeUnits, rest.size() == text.size());
    if (!part || sum + *part > kLargest) return std::nullopt;
    sum += *part;
  } while (!rest.empty());
  return std::chrono::nanoseconds(sum);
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

bool is_off(std::string_view word) { return is_among(word, "off 0 false no"); }

}  // namespace cudaclean
