// When the search for who keeps a job's tensors runs: under `check`, when the program ends from an
// out-of-memory error that it did not catch, and when its owner asks. docs/internals/keepers.md
// gives the rules.
#pragma once

#include "support/python_api.h"

namespace cudaclean::keepers {

// Once CUDA is up. The API is null unless the program is Python itself.
void start(const python::Api* python);

// Called regularly by the shim's thread, until Python shuts down.
void answer_owner();

}  // namespace cudaclean::keepers
