// The totals, the peak and the history, which a ledger and its tensor file keep alike. Only under
// the file's lock.
#pragma once

#include "ledger/writer.h"

namespace cudaclean::ledger {

// Adds a reading taken `elapsed_ns` after the ledger's creation.
void add_to_history(History& history, uint64_t elapsed_ns, uint64_t live_bytes);

void add_to_totals(Writer& writer, Account account, uint8_t gpu, uint64_t bytes, uint64_t now_ns);
void take_from_totals(Writer& writer, Account account, uint8_t gpu, uint64_t bytes,
                      uint64_t now_ns);

// Before a site changes. Its share of the peak is copied only when it first changes after that
// peak, so a new peak costs nothing however many sites there are.
template <class AnySite>
void note_share_of_peak(const Header& header, AnySite& site, uint64_t live_bytes) {
  if (site.peak_epoch == header.peak_epoch) return;
  site.bytes_at_peak = live_bytes;
  publish(site.peak_epoch, header.peak_epoch);
}

}  // namespace cudaclean::ledger
