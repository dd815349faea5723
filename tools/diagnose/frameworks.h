// Whose code a frame is: the user's, a framework's, or the system's.
#pragma once

#include <string_view>

#include "observe/process.h"

namespace cudaclean {

// Such as "PyTorch", "CUDA", "Python" or "system"; empty for the user's own code.
std::string_view owner_of(const Frame& frame);

// The innermost frame of the user's own, best with a file and line. Null if there is none.
const Frame* user_frame(const Stack& stack);

// The framework that keeps this memory for reuse, and so never frees it; empty if the user's code
// asked the driver itself.
std::string_view cache_owner(const Stack& stack);

// A framework is building or loading a model, which is warm-up however long it takes.
bool is_loading_model(const Stack& stack);

}  // namespace cudaclean
