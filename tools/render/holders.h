// Holders as text, for the inspector and for `reap`.
#pragma once

#include <string>
#include <vector>

#include "diagnose/diagnosis.h"

namespace cudaclean {

// A table in which those of one tree stand together, and then the evidence.
std::string render_holders(const Snapshot& snapshot, std::vector<Holder> holders);

// For each of their trees, the command that ends it.
std::string render_trees(const std::vector<Holder>& holders);

}  // namespace cudaclean
