// Which line of one run is which line of another, although the code was edited between them.
#pragma once

#include <span>

#include "finding/peak.h"

namespace cudaclean {

// For each line of `after`, the same line in `before`, or null. Both are ordered by line in a file.
//
// The rule: of all pairs of functions, take the two whose lines, read in order, are most alike, and
// pair those lines. Repeat with the lines that are left.
std::vector<const PeakLine*> pair_lines(std::span<const PeakLine> before,
                                        std::span<const PeakLine> after);

}  // namespace cudaclean
