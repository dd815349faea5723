// Return addresses of the calling thread.
#pragma once

#include <cstddef>
#include <span>

namespace cudaclean::stacks {

// Loads libunwind. Without it, the compiler's slower unwinder serves.
void load_unwinder();

// Fills `frames`, innermost first, and returns the part outside the shim.
std::span<void*> capture_native(std::span<void*> frames);

// Forgets what is known about code addresses, after a library was unloaded.
void forget_unloaded_code();

}  // namespace cudaclean::stacks
