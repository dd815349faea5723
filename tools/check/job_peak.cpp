#include "check/job_peak.h"

#include <algorithm>
#include <map>

namespace cudaclean {
namespace {

// At a time, by so many bytes, in a process.
using Changes = std::vector<std::tuple<uint64_t, int64_t, const Ledger*>>;

// Each bucket counts with its highest value, so the sum errs upwards, by one bucket's overlap.
void add_changes(const Ledger& ledger, const LedgerGpu& gpu, Changes& changes) {
  const uint64_t start = ledger.header.created_ns;
  const uint64_t last_bucket = gpu.history.empty() ? 0 : gpu.history.end()[-2].after_ns;
  const uint64_t end = std::max(ledger.header.ending.seen_ns, start + last_bucket + 1);
  uint64_t level = 0;
  const auto move_to = [&](uint64_t time, uint64_t bytes) {
    changes.emplace_back(std::min(time, end), static_cast<int64_t>(bytes - level), &ledger);
    level = bytes;
  };
  for (const auto& [after_ns, bytes] : gpu.history) move_to(start + after_ns, bytes);
  move_to(end, 0);
}

std::vector<const Ledger*> holders_after(std::span<const Changes::value_type> changes) {
  std::map<const Ledger*, uint64_t> levels;
  for (const auto& [time, change, ledger] : changes)
    levels[ledger] += static_cast<uint64_t>(change);
  std::vector<const Ledger*> holders;
  for (const auto& [ledger, level] : levels) {
    if (level > 0) holders.push_back(ledger);
  }
  return holders;
}

}  // namespace

JobPeak peak_on_one_gpu(std::span<const Ledger> ledgers) {
  std::map<std::string, JobPeak> alone;
  std::map<std::string, Changes> by_gpu;
  for (const Ledger& ledger : ledgers) {
    for (const LedgerGpu& gpu : ledger.gpus) {
      if (gpu.peak_bytes > alone[gpu.uuid].bytes) alone[gpu.uuid] = {gpu.peak_bytes, {&ledger}};
      add_changes(ledger, gpu, by_gpu[gpu.uuid]);
    }
  }
  // Between equal ranks the GPU's name decides, and not which of them happened to start first.
  JobPeak peak;
  for (auto& [uuid, changes] : by_gpu) {
    if (alone[uuid].bytes > peak.bytes) peak = alone[uuid];
    std::ranges::sort(changes);  // at equal times, falls come first
    __int128_t level = 0;        // a damaged ledger may give any figure
    size_t until_peak = 0;
    for (size_t at = 0; at < changes.size(); ++at) {
      level += std::get<1>(changes[at]);
      if (level <= 0 || static_cast<uint64_t>(level) <= peak.bytes) continue;
      peak.bytes = static_cast<uint64_t>(level);
      until_peak = at + 1;
    }
    if (until_peak > 0) peak.holders = holders_after(std::span(changes).first(until_peak));
  }
  return peak;
}

}  // namespace cudaclean
