// Keeps a ledger's sums and records in step with what is live.
#pragma once

#include <array>
#include <unordered_map>
#include <vector>

#include "ledger/writer.h"
#include "steps/clock.h"

namespace cudaclean::tracking {

using ledger::Kind;
using ledger::Ref;

// Who made a call, from where and when.
struct Origin {
  Ref stack = 0;
  Ref thread_name = 0;
  int32_t thread = 0;
  uint64_t time_ns = 0;
};

// The shim's private copy. It stays exact when the ledger has no room for the record.
struct Allocation {
  uint64_t address = 0;
  uint64_t bytes = 0;
  uint64_t context = 0;
  Kind kind = Kind::kDevice;
  uint8_t gpu = ledger::kNoGpu;
  uint32_t opens = 1;  // an IPC handle may be opened several times
  Origin origin{};
  uint64_t share = 0;
  uint64_t serial = 0;
  Ref site = 0;
  Ref record = 0;
};

class Tables {
 public:
  Tables(ledger::Writer& writer, steps::Clock& clock) : writer_(writer), clock_(clock) {}

  // Orders allocations and contexts by when we learned of them.
  uint64_t next_serial() { return ++serial_; }
  uint64_t last_serial() const { return serial_; }

  // The most device memory since the last reset.
  uint64_t recent_peak() const { return recent_peak_; }
  void reset_recent_peak() { recent_peak_ = live_bytes(); }

  // This alone may be called without the tracker's lock.
  bool any_is_live() const { return live_count_.load(std::memory_order_relaxed) != 0; }

  void mark(std::string_view name, uint64_t now_ns);

  std::vector<Ref> sites() const;

  void enter(Allocation& allocation, uint64_t now_ns);

  enum class Cause { kFreed, kContextEnded };
  void strike(const Allocation& allocation, Cause cause, uint64_t now_ns);

  void set_share(Allocation& allocation, uint64_t share);

 private:
  struct Path {
    Ref site = 0;
    steps::Work work;
  };

  uint64_t live_bytes() const;
  Path& path_of(const Allocation& allocation);
  Ref take_slot();
  void add_to_count(int change);

  ledger::Writer& writer_;
  steps::Clock& clock_;
  uint64_t serial_ = 0;
  std::atomic<uint64_t> live_count_{0};
  std::unordered_map<uint64_t, Path> paths_;
  std::pair<uint64_t, Path*> last_path_;
  std::vector<Ref> free_slots_;
  uint64_t recent_peak_ = 0;
  uint64_t mark_count_ = 0;
  std::array<Ref, ledger::kMostMarks> marks_{};
};

}  // namespace cudaclean::tracking
