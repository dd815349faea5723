// A process's latest tensors, one by one, and what was alive before them.
#pragma once

#include "memory/profile.h"

namespace cudaclean {

struct TensorEvent {
  using Kind = ledger::Event::Kind;

  Kind kind = Kind::kMade;  // never the end of a backward()
  uint8_t gpu = 0;
  TensorRole role = TensorRole::kOther;
  bool has_no_pair = false;  // it was never freed, or was made before the first event
  Ref stack = 0;             // that made the tensor, or that was refused
  uint64_t time_ns = 0;
  uint64_t address = 0;  // as in ledger::Event
  uint64_t bytes = 0;
};

// Tensors of one stack that lived through all the events. Only their sum is known.
struct Lasting {
  uint8_t gpu = 0;
  TensorRole role = TensorRole::kOther;
  Ref stack = 0;
  Amount amount{};
};

struct Timeline {
  uint64_t earlier_events = 0;  // that the ring has lost
  std::vector<Lasting> lasting;
  std::vector<TensorEvent> events;
};

// Empty unless add_events() has found a ring.
Timeline timeline_of(const Profile& profile);

struct RoleLevel {
  uint64_t time_ns = 0;
  Roles roles;
};

// What one GPU held before the first event, and then after each. If that is more than `most`
// points, each stands for several events and is the fullest moment among them, but for the last.
std::vector<RoleLevel> levels_of(const Timeline& timeline, uint8_t gpu, size_t most);

}  // namespace cudaclean
