#include "ledger/sums.h"

#include <algorithm>

namespace cudaclean::ledger {
namespace {

constexpr uint32_t kFirstBucketShift = 20;  // about a millisecond

void halve_resolution(History& history) {
  for (uint32_t from = 0; from < history.count; from += 2) {
    const Bucket first = history.buckets[from];
    const Bucket second = history.buckets[std::min(from + 1, history.count - 1)];
    history.buckets[from / 2] = {std::max(first.high_bytes, second.high_bytes), second.last_bytes};
  }
  history.count = (history.count + 1) / 2;
  ++history.shift;
}

}  // namespace

void extend_history(History& history, uint64_t elapsed_ns) {
  while ((elapsed_ns >> history.shift) >= kHistoryBuckets) halve_resolution(history);
  while (history.count <= (elapsed_ns >> history.shift)) {
    const uint64_t level = history.count > 0 ? history.buckets[history.count - 1].last_bytes : 0;
    history.buckets[history.count++] = {level, level};
  }
}

Ref append_history(Writer& writer) {
  static constexpr History kEmpty{{}, kFirstBucketShift, 0, {}};
  return writer.append(kEmpty);
}

}  // namespace cudaclean::ledger
