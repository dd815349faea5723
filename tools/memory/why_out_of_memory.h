// Why a process ran out of memory.
#pragma once

#include "finding/finding.h"
#include "memory/profile.h"

namespace cudaclean {

// The largest waste decides, if it is a real share of the GPU and ending all waste would have made
// room. Otherwise the work itself is too large. The stack is the one that made the waste, or else
// that asked. docs/internals/out-of-memory.md gives the rules in words.
Finding explain(const Profile& profile, const ledger::OutOfMemory& oom);

bool has_worked_on(const Ledger& ledger, const ledger::OutOfMemory& oom);

// Its latest failure, unless it has worked on since or has ended well. Otherwise null.
const ledger::OutOfMemory* open_oom(const Ledger& ledger);

}  // namespace cudaclean
