// Which lines keep more and more tensors. docs/tensors.md gives the rule in words.
#pragma once

#include <chrono>

#include "diagnose/diagnosis.h"
#include "diagnose/tensor_lines.h"

namespace cudaclean {

// A site that grows, and how much it keeps.
struct Pile : Share {
  double bytes_per_second = 0;
  bool by_count = true;   // otherwise its tensors get larger
  uint64_t quiet_ns = 0;  // if it has not risen again by then, the job is doing something else
};

// With `warm_up`, all that rises after it counts, however short a part of the job that is.
std::vector<Pile> find_piles(const Process& process, Routes& routes,
                             std::optional<std::chrono::nanoseconds> warm_up = {});

// Those that were growing on its GPU when the process ran out of memory.
std::vector<Pile> find_piles_at_shortage(const Process& process, Routes& routes);

inline constexpr char kRoseToTheEnd[] = "was still rising at the end";

// One finding for each line. Gradients and optimizer state follow what they belong to, so they come
// last; the others are largest first. `until` ends the sentence "their number ...".
std::vector<Finding> growth_findings(const Process& process, Routes& routes,
                                     std::span<const Pile> piles, const char* until);

}  // namespace cudaclean
