// Runs the search for keepers (tools/python/cudaclean/_in_job.py) in the job's interpreter.
//
// Python ends a thread that wants the GIL during its shutdown by unwinding it, which the shim's own
// copy of the unwinder cannot follow. So nothing here has anything to clean up around Python code.
#pragma once

#include "event.h"
#include "support/python_api.h"
#include "tensor_format.h"

namespace cudaclean::keepers {

using Outcome = ledger::Searches::Outcome;

enum class Occasion { kCheck, kExitUnderCheck, kAsked, kFailure };

// Set once no thread of the program's can run Python code.
inline constinit Event program_is_paused;

// All of these need the GIL, and a tensor file.
Outcome search(const python::Api& api, Occasion occasion);
bool ends_out_of_memory(const python::Api& api);

// Runs no Python code. Does nothing if the program has not imported atexit, as frameworks do.
void call_at_exit(const python::Api& api, void (*call)());

}  // namespace cudaclean::keepers
