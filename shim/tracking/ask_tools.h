// Runs the `cudaclean` program that was installed with this shim.
#pragma once

#include <vector>

#include "tracking/unseen_child.h"

namespace cudaclean::tracking {

// Empty and incomplete if the program is missing.
Answer ask_tools(std::vector<std::string> words, std::chrono::nanoseconds limit);

}  // namespace cudaclean::tracking
