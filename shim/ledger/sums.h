// The totals, the peak and the history, which a ledger and its tensor file keep alike. Only under
// the file's lock.
#pragma once

#include <algorithm>

#include "ledger/writer.h"

namespace cudaclean::ledger {

// Gives the history a bucket for that time, merging neighbours if they have run out.
[[gnu::noinline]] void extend_history(History& history, uint64_t elapsed_ns);

// Adds a reading taken `elapsed_ns` after the ledger's creation.
inline void add_to_history(History& history, uint64_t elapsed_ns, uint64_t live_bytes) {
  if ((elapsed_ns >> history.shift) >= history.count) [[unlikely]]
    extend_history(history, elapsed_ns);
  Bucket& bucket = history.buckets[history.count - 1];
  bucket = {std::max(bucket.high_bytes, live_bytes), live_bytes};
}

// 0 if there is no room.
[[gnu::cold, gnu::noinline]] Ref append_history(Writer& writer);

inline void note_history(Writer& writer, Gpu& gpu, uint64_t now_ns) {
  if (gpu.history == 0) [[unlikely]]
    gpu.history = append_history(writer);
  if (gpu.history == 0) [[unlikely]]
    return;
  add_to_history(writer.at<History>(gpu.history),
                 now_ns - std::min(now_ns, writer.header().created_ns), gpu.live_bytes);
}

inline void add_to_totals(Writer& writer, Account account, uint8_t gpu, uint64_t bytes,
                          uint64_t now_ns) {
  Header& header = writer.header();
  Total& total = header.totals[static_cast<size_t>(account)];
  total.live_bytes += bytes;
  ++total.live_count;
  if (total.live_bytes > total.peak_bytes) [[unlikely]] {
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

inline void take_from_totals(Writer& writer, Account account, uint8_t gpu, uint64_t bytes,
                             uint64_t now_ns) {
  Header& header = writer.header();
  Total& total = header.totals[static_cast<size_t>(account)];
  total.live_bytes -= bytes;
  --total.live_count;
  if (account != Account::kDevice || gpu >= kMaxGpus) return;
  header.gpus[gpu].live_bytes -= bytes;
  note_history(writer, header.gpus[gpu], now_ns);
}

// Before a site changes. Its share of the peak is copied only when it first changes after that
// peak, so a new peak costs nothing however many sites there are.
template <class AnySite>
void note_share_of_peak(const Header& header, AnySite& site, uint64_t live_bytes) {
  if (site.peak_epoch == header.peak_epoch) [[likely]]
    return;
  site.bytes_at_peak = live_bytes;
  publish(site.peak_epoch, header.peak_epoch);
}

}  // namespace cudaclean::ledger
