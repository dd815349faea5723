// Stacks for a terminal.
#pragma once

#include <string>

#include "observe/ledger.h"

namespace cudaclean {

// Such as: step at train.py:41. Not yet made printable.
std::string describe(const Frame& frame);

// A long C++ name without its template arguments and parameters.
std::string short_function(const Frame& frame);

enum class Frames { kFolded, kAll };

// The user's own line and its text first, then the rest with each run of frames of frameworks and
// installed packages folded. With no line of the user's, or with kAll, frame by frame.
std::string render_stack(const Stack& stack, size_t indent, Frames frames = Frames::kFolded);

// That without the user's own line, in no more than `most` lines.
std::string render_surroundings(const Stack& stack, size_t indent, size_t most);

}  // namespace cudaclean
