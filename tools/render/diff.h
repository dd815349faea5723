// Peaks and their differences, in words and in JSON.
#pragma once

#include "finding/peak.h"
#include "render/json.h"

namespace cudaclean {

// What the two runs are called.
struct RunNames {
  std::string before;
  std::string after;
};

// What makes the comparison less sure. Not yet printable.
std::vector<std::string> notes_on(const PeakChange& change, const RunNames& names);

std::string diff_text(const PeakChange& change, const RunNames& names, size_t most_lines);

// For `check`: a sentence or two, not yet printable, and what is shown below them.
std::string why_above_baseline(const PeakChange& change);
std::string render_since_baseline(const PeakChange& change, size_t indent);

// A role, or memory that has none, and its change.
std::vector<std::pair<const char*, Change>> changes_by_role(const PeakChange& change);

std::string diff_json(const PeakChange& change, const RunNames& names);
Json json_of(const PeakChange& change, const RunNames& names);
// As reports and baselines store it.
Json json_of(const Peak& peak);

}  // namespace cudaclean
