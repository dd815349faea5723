// Keeps a crash during the release from changing how the job ends. Safe in signal handlers.
#pragma once

namespace cudaclean::ending {

void catch_faults();
void stop_catching_faults();

// Runs `work`; false if it crashed. Only between the two calls above.
bool survives(void (*work)(void*), void* argument);

template <class Work>
bool survives(Work work) {
  return survives([](void* argument) { (*static_cast<Work*>(argument))(); }, &work);
}

}  // namespace cudaclean::ending
