#include "tracking/sites_at_failure.h"

namespace cudaclean::tracking {
namespace {

// A pool that runs out gives back each segment with no tensor, and uses any gap that is large
// enough, unless they belong to another stream or to a graph.
uint64_t unused_in(const tensors::Failure& failure, uint64_t start, uint64_t bytes) {
  const uint64_t end = start + bytes;
  auto block =
      std::ranges::upper_bound(failure.blocks, start, {}, [](auto one) { return one.second; });
  if (block == failure.blocks.end() || block->first >= end) return bytes;
  uint64_t unused = 0;
  for (uint64_t from = start; from < end; from = (block++)->second) {
    const bool is_last = block == failure.blocks.end() || block->first >= end;
    const uint64_t gap = std::max(is_last ? end : block->first, from) - from;
    if (gap >= failure.oom.asked_bytes) unused += gap;
    if (is_last) break;
  }
  return unused;
}

}  // namespace

SitesAtFailure::SitesAtFailure(const tensors::Failure& failure) {
  const Locked tracker;
  const auto add = [&](const Allocation& allocation) {
    Held& held = sites_[allocation.site];
    held.all = held.all + ledger::Amount{allocation.bytes, 1};
    if (allocation.kind == Kind::kDevice)
      held.unused_bytes += unused_in(failure, allocation.address, allocation.bytes);
  };
  for (const auto& space : tracker->allocations.all()) {
    for (const auto& [address, allocation] : space) add(allocation);
  }
  for (const auto* physical : tracker->virtual_memory.all()) add(physical->allocation);
  for (const auto& [address, mapping] : tracker->virtual_memory.mappings()) {
    if (mapping.physical != nullptr) {
      sites_[mapping.physical->allocation.site].unused_bytes +=
          unused_in(failure, address, mapping.bytes);
    }
  }
}

void SitesAtFailure::write_down() const {
  const Locked tracker;
  for (const Ref ref : tracker->tables.sites()) {
    const auto found = sites_.find(ref);
    const Held held = found != sites_.end() ? found->second : Held();
    auto& site = tracker->writer.at<ledger::Site>(ref);
    site.at_oom = held.all;
    site.unused_at_oom = held.unused_bytes;
  }
}

}  // namespace cudaclean::tracking
