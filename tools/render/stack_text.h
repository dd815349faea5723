// Stacks for a terminal.
#pragma once

#include <string>

#include "observe/process.h"

namespace cudaclean {

// Such as: step at train.py:41. Not yet made printable.
std::string describe(const Frame& frame);

// The user's own line first, then the rest with each run of a framework's frames folded.
std::string render_stack(const Stack& stack, size_t indent);

}  // namespace cudaclean
