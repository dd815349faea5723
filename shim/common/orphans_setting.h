// CUDACLEAN_ORPHANS, which the shim reads at load, and `reap --unattended` of each holder.
#pragma once

#include "files.h"
#include "units.h"

namespace cudaclean {

enum class Orphans { kEnd, kAll, kReport, kOff };

constexpr bool lets_end(Orphans setting) {
  return setting == Orphans::kEnd || setting == Orphans::kAll;
}

// A bad value means "report".
inline Orphans orphans_setting(std::string_view value) {
  const std::string word = normalized(trimmed(value).substr(0, 15));  // too short to be allocated
  if (is_off(word)) return Orphans::kOff;
  if (word == "all") return Orphans::kAll;
  return word.empty() || is_among(word, "end on 1 true yes") ? Orphans::kEnd : Orphans::kReport;
}

}  // namespace cudaclean
