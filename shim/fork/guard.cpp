// in_child() runs in a forked child, where another thread's locks may be held for good.
//
// No lock of ours is held across the fork: another library's fork handler may be waiting for a
// thread that is about to allocate.
#include "fork/guard.h"

#include <vector>

#include "fork/device_files.h"
#include "stacks/fork_gate.h"
#include "support/fork_handlers.h"
#include "support/settings.h"
#include "tracking/tracker.h"

namespace cudaclean::forks {
namespace {

using HostMemory = std::vector<AddressRange>;

// What the child must still be able to read. Null if unknown; then all mappings stay.
thread_local const HostMemory* host_memory = nullptr;
bool dropped = false;

HostMemory list_host_memory() {
  HostMemory ranges;
  const tracking::Locked tracker;
  const auto add = [&](uint64_t start, uint64_t bytes) {
    ranges.push_back({start, start + bytes});
  };
  for (const auto space : {tracking::Space::kHostPointer, tracking::Space::kRegistered}) {
    for (const auto& [address, allocation] : tracker->allocations.in(space)) {
      add(address, allocation.bytes);
    }
  }
  if (tracker->writer.header().totals[static_cast<size_t>(ledger::Account::kHost)].live_count ==
      ranges.size()) {
    return ranges;
  }
  for (const auto& [address, allocation] :
       tracker->allocations.in(tracking::Space::kDevicePointer)) {
    if (allocation.kind == ledger::Kind::kHostPool) add(address, allocation.bytes);
  }
  for (const auto& [address, mapping] : tracker->virtual_memory.mappings()) {
    if (mapping.physical->allocation.kind == ledger::Kind::kHostVirtual)
      add(address, mapping.bytes);
  }
  return ranges;
}

void before_fork() {
  if (tracking::own_tracker() == nullptr) return;
  tracking::quietly([] {
    stacks::pause_captures();
    if (InsideHook::now() || !settings().drop_on_fork || !tracking::is_exact()) return;
    const InsideHook inside;
    host_memory = new HostMemory(list_host_memory());
  });
}

void in_parent() {
  if (tracking::own_tracker() == nullptr) return;
  stacks::resume_captures();
  delete std::exchange(host_memory, nullptr);
}

void in_child() {
  const KeepErrno keep_errno;
  if (settings().drop_on_fork && !std::exchange(dropped, true)) {
    drop_device_descriptors();
    if (host_memory != nullptr) drop_device_mappings(*host_memory);
  }
}

}  // namespace

void guard_forks() { on_every_fork(before_fork, in_parent, in_child); }

}  // namespace cudaclean::forks
