// Whether a worker whose launcher is gone was abandoned, or detached on purpose.
#pragma once

#include "ledger_format.h"

namespace cudaclean {

enum class Fate { kUnknown, kSucceeded, kFailed, kKilled };

struct Evidence {
  ledger::Role role = ledger::Role::kNone;
  Fate fate = Fate::kUnknown;  // the launcher's
  bool kept_session = false;
  bool surely_torchrun = false;
  bool is_top_of_rank = false;
  bool rank_finished = false;  // its top process is gone, and not because it was abandoned
};

constexpr bool is_abandoned(const Evidence& seen) {
  if (seen.fate == Fate::kSucceeded) return false;
  const bool killed = seen.fate == Fate::kKilled;
  switch (seen.role) {
    case ledger::Role::kForkedWorker: return killed && seen.kept_session;
    case ledger::Role::kSpawnedWorker: return killed || seen.kept_session;
    case ledger::Role::kRank:
      return (seen.is_top_of_rank || seen.kept_session) &&
             (killed || (seen.surely_torchrun && !seen.rank_finished));
    case ledger::Role::kNone: break;
  }
  return false;
}

}  // namespace cudaclean
