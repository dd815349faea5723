// What an earlier run of `check` found, and is accepted.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "finding/finding.h"

namespace cudaclean {

inline constexpr size_t kMostBaselineBytes = 64U << 20;

// Names a leak or growth by function and file, without line or folder, so that a baseline outlasts
// edits and other checkouts. Empty for other kinds.
std::string key_of(const Finding& finding);

struct Baseline {
  Peak peak;
  std::map<std::string, uint64_t> bytes_by_key{};

  // The key under which it would have this finding.
  std::string entry_for(const Finding& finding) const;
};

// Reads a saved baseline, or a whole JSON report. Throws at a mistake, naming the file and the
// line.
Baseline parse_baseline(std::string_view text, const std::string& name);

}  // namespace cudaclean
