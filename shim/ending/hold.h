// Holds the program's threads, so that none of them sees its context go.
#pragma once

#include "clock.h"

namespace cudaclean::ending {

// The calling thread is ours, or is already waiting for us. Safe in signal handlers.
void exempt_this_thread();

// True once every thread of the program is held outside the driver. The driver's threads run on.
bool hold_program_threads(const Deadline& deadline);

void resume_program_threads();

}  // namespace cudaclean::ending
