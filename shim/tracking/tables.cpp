#include "tracking/tables.h"

#include <algorithm>

#include "ledger/sums.h"
#include "steps/floor.h"

namespace cudaclean::tracking {

using ledger::Account;
using ledger::account_of;

void Tables::enter(Allocation& allocation, uint64_t now_ns) {
  if (allocation.serial == 0) allocation.serial = next_serial();
  Path& path = path_of(allocation);
  allocation.site = path.site;
  allocation.record = take_slot();
  clock_.note_allocation(path.work, allocation.bytes);

  if (allocation.site != 0) {
    auto& site = writer_.at<ledger::Site>(allocation.site);
    note_share_of_peak(writer_.header(), site, site.live_bytes);
    const ledger::Amount before{site.live_bytes, site.live_count};
    site.live_bytes += allocation.bytes;
    ++site.live_count;
    site.high_bytes = std::max(site.high_bytes, site.live_bytes);
    steps::note_floor(writer_, allocation.site + offsetof(ledger::Site, floor), clock_, before,
                      allocation.bytes, now_ns);
  }

  add_to_totals(writer_, account_of(allocation.kind), allocation.gpu, allocation.bytes, now_ns);
  add_to_count(1);
  recent_peak_ = std::max(recent_peak_, live_bytes());

  if (allocation.record == 0) return;
  auto& record = writer_.at<ledger::Allocation>(allocation.record);
  record.address = allocation.address;
  record.bytes = allocation.bytes;
  record.context = allocation.context;
  record.time_ns = allocation.origin.time_ns;
  record.share = allocation.share;
  record.site = allocation.site;
  record.thread = allocation.origin.thread;
  record.thread_name = allocation.origin.thread_name;
  record.kind = allocation.kind;
  record.gpu = allocation.gpu;
  ledger::publish(record.serial, allocation.serial);
}

void Tables::strike(const Allocation& allocation, Cause cause, uint64_t now_ns) {
  if (allocation.record != 0) {
    ledger::publish(writer_.at<ledger::Allocation>(allocation.record).serial, uint64_t{0});
    free_slots_.push_back(allocation.record);  // take_slot() made the room
  }
  if (allocation.site != 0) {
    auto& site = writer_.at<ledger::Site>(allocation.site);
    note_share_of_peak(writer_.header(), site, site.live_bytes);
    site.live_bytes -= allocation.bytes;
    --site.live_count;
    if (cause == Cause::kContextEnded) {
      site.swept_bytes += allocation.bytes;
      ++site.swept_count;
    }
  }
  take_from_totals(writer_, account_of(allocation.kind), allocation.gpu, allocation.bytes, now_ns);
  add_to_count(-1);
  clock_.note_free();
}

// The lock orders the writers, so this needs no atomic addition.
void Tables::add_to_count(int change) {
  live_count_.store(live_count_.load(std::memory_order_relaxed) + static_cast<uint64_t>(change),
                    std::memory_order_relaxed);
}

void Tables::set_share(Allocation& allocation, uint64_t share) {
  allocation.share = share;
  if (allocation.record != 0) writer_.at<ledger::Allocation>(allocation.record).share = share;
}

void Tables::mark(std::string_view name, uint64_t now_ns) {
  Ref& slot = marks_[mark_count_++ % marks_.size()];
  if (slot == 0) slot = writer_.append(ledger::Mark{});
  if (slot == 0) return;
  auto& record = writer_.at<ledger::Mark>(slot);
  ledger::publish(record.time_ns, uint64_t{0});
  record.name[name.copy(record.name, sizeof record.name - 1)] = '\0';
  record.live_bytes = live_bytes();
  ledger::publish(record.time_ns, now_ns);
}

std::vector<Ref> Tables::sites() const {
  std::vector<Ref> all;
  for (const auto& [key, path] : paths_) {
    if (path.site != 0) all.push_back(path.site);
  }
  return all;
}

uint64_t Tables::live_bytes() const {
  return writer_.header().totals[static_cast<size_t>(Account::kDevice)].live_bytes;
}

Tables::Path& Tables::path_of(const Allocation& allocation) {
  const uint64_t key = uint64_t{allocation.origin.stack} << 16 |
                       static_cast<uint64_t>(allocation.kind) << 8 | allocation.gpu;
  if (last_path_.first != key || last_path_.second == nullptr) last_path_ = {key, &paths_[key]};
  Path& path = *last_path_.second;
  if (path.site == 0) {
    ledger::Site record{};
    record.stack = allocation.origin.stack;
    record.kind = allocation.kind;
    record.gpu = allocation.gpu;
    record.first_ns = allocation.origin.time_ns;
    path.site = writer_.append(record);
  }
  return path;
}

Ref Tables::take_slot() {
  if (!free_slots_.empty()) {
    const Ref slot = free_slots_.back();
    free_slots_.pop_back();
    return slot;
  }
  const size_t most_slots = writer_.header().used / sizeof(ledger::Allocation) + 1;
  if (free_slots_.capacity() < most_slots) free_slots_.reserve(2 * most_slots);
  return writer_.append(ledger::Allocation{});
}

}  // namespace cudaclean::tracking
