// What changed from one peak to another.
#pragma once

#include "finding/peak.h"

namespace cudaclean {

// It has lines only if both peaks have.
PeakChange compare_peaks(Peak before, Peak after);

// The part that grew most, of the line that grew most; null if no line grew.
const Share* grown_share(const PeakChange& change);

}  // namespace cudaclean
