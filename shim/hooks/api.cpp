// What the Python package asks of the shim in its own process (tools/python/cudaclean/_shim.py).
// Before CUDA is up, and in a forked child, each call but the last does nothing.
#include "clock.h"
#include "stacks/cells.h"
#include "support/next_symbol.h"
#include "tracking/tracker.h"

namespace cudaclean::tracking {
namespace {

struct Status {
  uint64_t serial;
  uint64_t live_bytes;
  uint64_t host_bytes;
  uint64_t recent_peak_bytes;
};

template <class Work>
void with_tracker(Work work) {
  if (own_tracker() == nullptr || InsideHook::now()) return;
  const InsideHook inside;
  quietly([&] { work(Locked()); });
}

}  // namespace

CUDACLEAN_PUBLIC void cudaclean_status(Status* status) {
  with_tracker([&](const Locked& tracker) {
    const auto live = [&](ledger::Account account) {
      return tracker->writer.header().totals[static_cast<size_t>(account)].live_bytes;
    };
    *status = {tracker->tables.last_serial(), live(ledger::Account::kDevice),
               live(ledger::Account::kHost), tracker->tables.recent_peak()};
  });
}

CUDACLEAN_PUBLIC uint64_t cudaclean_bytes_since(uint64_t serial) {
  uint64_t bytes = 0;
  with_tracker([&](const Locked& tracker) {
    if (serial >= tracker->tables.last_serial()) return;
    const auto add = [&](const Allocation& allocation) {
      if (allocation.serial > serial && account_of(allocation.kind) != ledger::Account::kImported) {
        bytes += allocation.bytes;
      }
    };
    for (const auto& space : tracker->allocations.all()) {
      for (const auto& [address, allocation] : space) add(allocation);
    }
    for (const auto* physical : tracker->virtual_memory.all()) add(physical->allocation);
  });
  return bytes;
}

CUDACLEAN_PUBLIC void cudaclean_tensor_status(tensors::Status* status) {
  const InsideHook inside;
  if (own_tensor_tables() != nullptr) *status = own_tensor_tables()->status();
}

CUDACLEAN_PUBLIC size_t cudaclean_tensors_since(uint64_t clock, tensors::Listed* out, size_t room) {
  const InsideHook inside;
  return own_tensor_tables() != nullptr ? own_tensor_tables()->list_since(clock, {out, room}) : 0;
}

CUDACLEAN_PUBLIC void cudaclean_reset_peak() {
  with_tracker([](const Locked& tracker) { tracker->tables.reset_recent_peak(); });
}

CUDACLEAN_PUBLIC void cudaclean_mark(const char* name) {
  with_tracker([&](const Locked& tracker) { tracker->tables.mark(name, now_ns()); });
}

CUDACLEAN_PUBLIC void cudaclean_name_cell(const char* file, const char* name, const char* text) {
  try {
    stacks::add_cell(file, name, text);
  } catch (const std::exception&) {
    return;  // its lines keep the name that IPython gave them
  }
}

}  // namespace cudaclean::tracking
