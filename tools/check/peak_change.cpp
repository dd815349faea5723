#include "check/peak_change.h"

#include "check/line_pairs.h"

namespace cudaclean {
namespace {

// Of two equal changes, the increase comes first.
std::pair<uint64_t, bool> weight_of(const Change& change) { return {change.size(), change.grew()}; }

LineChange compare_lines(const PeakLine* before, const PeakLine* after) {
  LineChange line;
  std::map<Taker, Change> parts;
  if (before != nullptr) {
    line.before = *before;
    line.change.before = before->bytes();
    for (const auto& [taker, share] : before->parts) parts[taker].before = share.bytes;
  }
  if (after != nullptr) {
    line.after = *after;
    line.change.after = after->bytes();
    for (const auto& [taker, share] : after->parts) parts[taker].after = share.bytes;
  }
  std::ranges::copy_if(parts, std::back_inserter(line.parts),
                       [](const auto& part) { return part.second.size() > 0; });
  std::ranges::stable_sort(line.parts, std::greater(),
                           [](const auto& part) { return weight_of(part.second); });
  return line;
}

}  // namespace

PeakChange compare_peaks(Peak before, Peak after) {
  PeakChange all{std::move(before), std::move(after), {}};
  if (!all.has_lines()) return all;
  const std::vector<const PeakLine*> partners = pair_lines(all.before.lines, all.after.lines);
  for (size_t at = 0; at < partners.size(); ++at)
    all.lines.push_back(compare_lines(partners[at], &all.after.lines[at]));
  for (const PeakLine& line : all.before.lines) {
    if (std::ranges::count(partners, &line) == 0)
      all.lines.push_back(compare_lines(&line, nullptr));
  }
  std::erase_if(all.lines, [](const LineChange& line) { return line.change.size() == 0; });
  std::ranges::stable_sort(all.lines, std::greater(),
                           [](const LineChange& line) { return weight_of(line.change); });
  return all;
}

const Share* grown_share(const PeakChange& change) {
  const LineChange* line = change.largest_increase();
  if (line == nullptr) return nullptr;
  for (const auto& [taker, part] : line->parts) {
    if (part.grew()) return &line->latest().parts.at(taker);
  }
  return nullptr;
}

}  // namespace cudaclean
