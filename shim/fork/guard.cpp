// in_child() runs in a forked child, where another thread's locks may be held for good.
//
// No lock of ours is held across the fork: another library's fork handler may be waiting for a
// thread that is about to allocate.
#include "fork/guard.h"

#include <sys/mman.h>

#include <vector>

#include "files.h"
#include "fork/device_files.h"
#include "stacks/fork_gate.h"
#include "support/fork_handlers.h"
#include "support/own_stack.h"
#include "support/settings.h"
#include "tracking/tracker.h"

namespace cudaclean::forks {
namespace {

using HostMemory = std::vector<AddressRange>;

// What the child must still be able to read. Null if unknown; then all mappings stay.
thread_local const HostMemory* host_memory = nullptr;
bool dropped = false;
bool let_go = false;

// A page that every child shares with us, however it was made, until it lets go, calls exec or
// ends. The kernel tells whether we are the last to map it.
void* canary = MAP_FAILED;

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
  if (!settings().drop_on_fork || std::exchange(dropped, true)) return;
  on_own_stack([] {
    const DroppedDescriptors descriptors = drop_device_descriptors();
    if (host_memory == nullptr || !drop_device_mappings(*host_memory) || !descriptors.all) return;
    munmap(std::exchange(canary, nullptr), 1);
    let_go = !descriptors.others_may_hold;
  });
}

}  // namespace

void guard_forks() {
  canary =
      mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  // Read-only, so that nothing makes us a copy of our own, and locked, so that it stays in memory.
  if (mprotect(canary, 1, PROT_READ) == 0) syscall(SYS_mlock, canary, 1);
  on_every_fork(before_fork, in_parent, in_child);
}

bool has_let_go() { return let_go; }

bool a_child_may_hold() {
  constexpr uint64_t kMappedOnce = uint64_t{1} << 56;
  uint64_t entry = 0;
  const uintptr_t page = reinterpret_cast<uintptr_t>(canary) / static_cast<unsigned>(getpagesize());
  const Descriptor pages = Descriptor::open("/proc/thread-self/pagemap", O_RDONLY);
  syscall(SYS_pread64, pages.get(), &entry, sizeof entry, page * sizeof entry);
  return (entry & kMappedOnce) == 0;
}

}  // namespace cudaclean::forks
