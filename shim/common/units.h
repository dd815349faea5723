// Sizes and times as people write them. Shared by the shim and the tools.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace cudaclean {

// "4GiB", "4G", "4 gb", "1.5GiB" or bytes. Every unit is a power of 1024. "0.5" is no size.
std::optional<uint64_t> parse_size(std::string_view text);

// The same for a whole job's memory, where a bare "8" or "8192" has surely lost its unit.
std::optional<uint64_t> parse_large_size(std::string_view text);

// Ends the sentence "TEXT is not ...", for a text that one of those has refused.
std::string expected_size(std::string_view text);

// "500ms", "1h30m", "2 hours", Slurm's "01:30:00" and "1-12", or bare seconds.
std::optional<std::chrono::nanoseconds> parse_time(std::string_view text);

std::string format_size(uint64_t bytes);

// `text` without the white space around it; and that in lower case.
std::string_view trimmed(std::string_view text);
std::string normalized(std::string_view text);

// For a setting's value that is normalized.
bool is_off(std::string_view word);

}  // namespace cudaclean
