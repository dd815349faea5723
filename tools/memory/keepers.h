// Which variables keep a line's tensors, from what the search in the job has found.
#pragma once

#include "finding/finding.h"
#include "memory/profile.h"

namespace cudaclean {

// By the search that found the most of each. Empty unless one variable has a real share of the
// line.
std::vector<KeptBy> keepers_of(const Profile& profile, const Line& line);

// Findings of growth with the same keeper become one, in the place of the first.
void join_by_keeper(std::vector<Finding>& findings);

// What a variable kept at the latest search, and the stack that made the most of that.
struct Holding {
  KeptBy keeper;
  Ref stack = 0;
  bool is_pinned = false;
};

// The largest first.
std::vector<Holding> latest_holdings(const Profile& profile);

// What it will keep when its container is full; 0 if that has no bound.
uint64_t bytes_when_full(const Finding& finding);

}  // namespace cudaclean
