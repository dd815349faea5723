// What the shim prints when memory is refused. Most of the words are those of `cudaclean oom`.
#pragma once

#include "tensors/tables.h"

namespace cudaclean::tracking {

// The files must have this failure, unless there is no time for the tools.
void tell_of(const ledger::OutOfMemory& oom, tensors::Tables& tables,
             std::chrono::nanoseconds time);

// After a search for keepers: the cause and the fix again, if that has added to them.
void tell_of_keeper();

}  // namespace cudaclean::tracking
