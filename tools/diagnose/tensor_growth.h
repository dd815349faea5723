// Puts tensors that pile up into words, line by line.
#pragma once

#include "diagnose/diagnosis.h"
#include "diagnose/piles.h"

namespace cudaclean {

inline constexpr char kRoseToTheEnd[] = "was still rising at the end";

// One finding for each line. Gradients and optimizer state follow what they belong to, so they come
// last; the others are largest first. `until` ends the sentence "their number ...".
std::vector<Finding> growth_findings(const Process& process, Routes& routes,
                                     std::span<const Pile> piles, const char* until);

}  // namespace cudaclean
