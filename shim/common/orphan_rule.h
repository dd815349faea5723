// Whether a holder was abandoned. The shim and the tools both judge by this, and differ only in the
// evidence that they can gather.
#pragma once

#include "ledger_format.h"

namespace cudaclean {

// What became of the process that started another.
enum class Fate { kRuns, kUnknown, kSucceeded, kFailed, kKilled };

// What shows that a process was meant to outlive its starter.
enum class Cut { kNone, kSession, kIgnoresHangup, kBackground };

// What one process is to its starter.
struct Link {
  ledger::Role role = ledger::Role::kNone;  // kNone also under PID 1, or a shell of its own
  Cut cut = Cut::kNone;
  Fate starter = Fate::kRuns;
  bool awaited = false;  // the starter is of a kind that never leaves it running on purpose
};

enum class Ruling {
  kAbandoned,
  kNoWorker,  // the chain ends in a link that is no worker's
  kDetached,  // or in one that is cut
  kLeft,      // or at a starter that left of its own accord
  kUnproven,  // or at one whose end nothing tells
};

// Climbs from the holder for as long as the starters run: `next()` gives one link after another.
// With `all`, any child counts as a worker, and any failure as a kill.
template <class Next>
constexpr Ruling judge_chain(bool all, Next next) {
  using ledger::Role;
  bool failure_counts = false;
  while (true) {
    const Link link = next();
    if (link.role == Role::kNone || (link.role == Role::kChild && !all)) return Ruling::kNoWorker;
    if (link.cut != Cut::kNone) return Ruling::kDetached;
    if (link.role != Role::kWrapped)
      failure_counts = link.role == Role::kRank || link.role == Role::kSpawnedWorker;
    switch (link.starter) {
      case Fate::kRuns: break;
      case Fate::kKilled: return Ruling::kAbandoned;
      case Fate::kFailed: return failure_counts || all ? Ruling::kAbandoned : Ruling::kLeft;
      case Fate::kSucceeded: return Ruling::kLeft;
      case Fate::kUnknown: return link.awaited ? Ruling::kAbandoned : Ruling::kUnproven;
    }
  }
}

}  // namespace cudaclean
