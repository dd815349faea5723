// Asks a running job to search for the variables that keep its tensors.
#pragma once

#include <string>

#include "observe/snapshot.h"

namespace cudaclean {

// Waits for the answer, which the job's tensor file then has. Returns why there is none, or
// nothing.
std::string ask_for_keepers(int pid, const Scope& scope);

}  // namespace cudaclean
