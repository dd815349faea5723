// Return addresses of the calling thread.
#pragma once

#include <cstddef>
#include <span>

#include "support/loaded_objects.h"

namespace cudaclean::stacks {

// Loads libunwind. Without it, the compiler's slower unwinder serves.
void load_unwinder();

// Fills `frames`, innermost first, and returns the part outside the shim.
std::span<void*> capture_native(std::span<void*> frames);

// One of these must follow each capture that has new addresses.
void note_unwound_through(const LoadedObject& object);
void note_unwound_through_unknown();

// After dlclose. If code that was on a captured stack is gone, libunwind is not used again.
void forget_unloaded_code();

}  // namespace cudaclean::stacks
