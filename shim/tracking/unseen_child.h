// Runs a command so that the program gets no SIGCHLD, has nothing to wait for, and lends it no
// file.
#pragma once

#include <chrono>
#include <string>

namespace cudaclean::tracking {

struct Answer {
  std::string text;       // its standard output, as far as it came
  bool complete = false;  // it exited with 0 in time
};

// Both lists end with null. After `limit` the command is killed.
Answer run_unseen(const char* const* words, const char* const* environment,
                  std::chrono::nanoseconds limit);

}  // namespace cudaclean::tracking
