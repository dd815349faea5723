#include "ledger/sums.h"

#include <algorithm>

namespace cudaclean::ledger {
namespace {

constexpr uint32_t kFirstBucketShift = 20;  // about a millisecond

[[gnu::cold, gnu::noinline]] void halve_resolution(History& history) {
  for (uint32_t from = 0; from < history.count; from += 2) {
    const Bucket first = history.buckets[from];
    const Bucket second = history.buckets[std::min(from + 1, history.count - 1)];
    history.buckets[from / 2] = {std::max(first.high_bytes, second.high_bytes), second.last_bytes};
  }
  history.count = (history.count + 1) / 2;
  ++history.shift;
}

void note_history(Writer& writer, Gpu& gpu, uint64_t now_ns) {
  if (gpu.history == 0) {
    static constexpr History kEmpty{{}, kFirstBucketShift, 0, {}};
    gpu.history = writer.append(kEmpty);
    if (gpu.history == 0) return;
  }
  add_to_history(writer.at<History>(gpu.history),
                 now_ns - std::min(now_ns, writer.header().created_ns), gpu.live_bytes);
}

}  // namespace

void add_to_history(History& history, uint64_t elapsed_ns, uint64_t live_bytes) {
  while ((elapsed_ns >> history.shift) >= kHistoryBuckets) halve_resolution(history);
  while (history.count <= (elapsed_ns >> history.shift)) {
    const uint64_t level = history.count > 0 ? history.buckets[history.count - 1].last_bytes : 0;
    history.buckets[history.count++] = {level, level};
  }
  Bucket& bucket = history.buckets[history.count - 1];
  bucket = {std::max(bucket.high_bytes, live_bytes), live_bytes};
}

[[gnu::hot, gnu::flatten]] void add_to_totals(Writer& writer, Account account, uint8_t gpu,
                                              uint64_t bytes, uint64_t now_ns) {
  Header& header = writer.header();
  Total& total = header.totals[static_cast<size_t>(account)];
  total.live_bytes += bytes;
  ++total.live_count;
  if (total.live_bytes > total.peak_bytes) {
    total.peak_bytes = total.live_bytes;
    if (account == Account::kDevice) {
      ++header.peak_epoch;
      header.peak_ns = now_ns;
    }
  }
  if (account != Account::kDevice || gpu >= kMaxGpus) return;
  Gpu& on = header.gpus[gpu];
  on.live_bytes += bytes;
  on.peak_bytes = std::max(on.peak_bytes, on.live_bytes);
  note_history(writer, on, now_ns);
}

[[gnu::hot, gnu::flatten]] void take_from_totals(Writer& writer, Account account, uint8_t gpu,
                                                 uint64_t bytes, uint64_t now_ns) {
  Header& header = writer.header();
  Total& total = header.totals[static_cast<size_t>(account)];
  total.live_bytes -= bytes;
  --total.live_count;
  if (account != Account::kDevice || gpu >= kMaxGpus) return;
  header.gpus[gpu].live_bytes -= bytes;
  note_history(writer, header.gpus[gpu], now_ns);
}

}  // namespace cudaclean::ledger
