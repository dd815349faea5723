// What a process or a job held at its peak, by role and by line.
#pragma once

#include <functional>
#include <span>

#include "finding/peak.h"
#include "memory/profile.h"

namespace cudaclean {

// A peak lists only its largest lines. That bounds a baseline's size, and the time to compare two.
inline constexpr size_t kMostPeakLines = 256;

// The text of the user's line in a stack; empty if it cannot be read.
using SourceText = std::function<std::string(const Ledger&, Ref)>;

// The lines of tensors, and of the driver's memory that is not a pool of those tensors.
std::vector<Line> lines_at_peak(const Profile& profile);

// The ledger's own stacks must be resolved.
Peak peak_of(const Profile& profile, const SourceText& source_text);

// Of processes that together held `bytes` on one GPU.
Peak joined_peak(std::span<const Peak* const> peaks, uint64_t bytes);

// Joins the lines of one place, keeps the largest, and orders them by file and line.
void put_in_order(std::vector<PeakLine>& lines);

// Each file keeps only as many of its folders as tell it from the others.
Peak without_folders(Peak peak);

// How many names two paths share at their ends.
size_t shared_ending(std::string_view one, std::string_view other);

}  // namespace cudaclean
