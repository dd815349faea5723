// All that the shim knows about this process's GPU memory, behind one lock.
#pragma once

#include "event.h"
#include "stacks/capture.h"
#include "tensors/tables.h"
#include "tracking/allocations.h"
#include "tracking/contexts.h"
#include "tracking/failure_news.h"
#include "tracking/occasions.h"
#include "tracking/virtual_memory.h"

namespace cudaclean::tracking {

// Where a pool's memory lies.
struct Pool {
  Kind kind = Kind::kStreamOrdered;
  uint8_t gpu = ledger::kNoGpu;
};

// A view of a device's primary context, which owns whatever is allocated through it.
struct GreenContext {
  uint64_t as_context = 0;
  int device = 0;
};

enum class Phase {
  kUntracked,  // before cuInit, in a forked child, or after we had to step aside
  kTracking,
  kReleased,
};

struct Tracker : Pinned {
  Tracker(const std::string& folder, const ledger::Header& initial) : writer(folder, initial) {}

  // These are not behind the lock. The tables have one of their own, and are made at first need.
  std::atomic<Phase> phase{Phase::kUntracked};
  std::atomic<tensors::Tables*> tensors{nullptr};
  std::atomic<bool> makes_tensor_tables{false};
  Event tensor_tables_made;
  std::atomic<Ref> waiting_call{0};  // a stack in the tensor file
  std::atomic<int> running_calls{0};
  std::atomic<bool> tells_of_failure{false};  // the file has room for one, so threads take turns
  Occasions occasions;

  steps::Clock clock;

  ledger::Writer writer;
  stacks::Table stacks{writer};
  Tables tables{writer, clock};
  Allocations allocations{tables};
  Contexts contexts{writer, tables, allocations};
  VirtualMemory virtual_memory{tables};
  std::unordered_map<uint64_t, Pool> pools;
  std::unordered_map<uint64_t, GreenContext> greens;
  // Under a limit: by GPU, the bytes of allocations and frees that the driver has yet to answer.
  std::array<uint64_t, ledger::kMaxGpus> in_flight{};
  FailureNews failure_news;
  std::array<AddressRange, std::size(kPools)> pool_code{};
};

// Makes this process's tracker and its ledger. They are never destroyed: calls come until the
// last exit handler.
void start_tracker(const ledger::Header& initial);

// Both are null before start_tracker() and in a child, however it was made. Safe in signal
// handlers. Only own_header() also tells a vfork child from its parent, at the cost of a system
// call.
Tracker* own_tracker();
ledger::Header* own_header();

// Null until there is a tensor file.
tensors::Tables* own_tensor_tables();

// The ledger and the tensor file; see ledger::File.
void restore_files_if_removed();

// The tracker, locked. While one lives, never call the driver, the loader or the file system.
class Locked : Pinned {
 public:
  // `room` is the most that the ledger may gain meanwhile. One call's records fit the default.
  explicit Locked(size_t room = sizeof(ledger::History) + sizeof(ledger::Rises) + 1024)
      : tracker_(*own_tracker()), change_(tracker_.writer, room) {}
  Tracker* operator->() const { return &tracker_; }

 private:
  Tracker& tracker_;
  ledger::Writer::Change change_;
};

// Whether this process has a context or an allocation, or may have. It takes no lock.
bool may_have_memory();

void give_up_on_exactness() noexcept;
// False once a call may have gone unrecorded: the program may have memory that we do not know of.
bool is_exact();

// Runs our side of a call. Neither an exception nor a changed errno reaches the program.
template <class Work>
auto quietly(Work work) noexcept {
  const KeepErrno keep_errno;
  try {
    return work();
  } catch (const std::exception&) {
    give_up_on_exactness();
    return std::invoke_result_t<Work>();
  }
}

// The calling thread, its stack and the time. Takes the lock when the stack is new.
Origin capture_origin();

}  // namespace cudaclean::tracking
