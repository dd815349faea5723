// Runs the `cudaclean` program that was installed with this shim.
#pragma once

#include <string>
#include <vector>

#include "tracking/unseen_child.h"

namespace cudaclean::tracking {

// False where the shim must start no process.
bool may_run_tools();

// Made ready at once, so that run() is safe in signal handlers.
class ToolCall : Pinned {
 public:
  // NVML gets a third of `usual_limit`.
  ToolCall(std::vector<std::string> words, std::chrono::nanoseconds usual_limit);

  bool is_installed() const;
  UnseenChild run(std::chrono::nanoseconds limit) const {
    return {word_list_.data(), environment_list_.data(), limit};
  }

 private:
  std::vector<std::string> words_;
  std::vector<std::string> environment_;
  std::vector<const char*> word_list_;
  std::vector<const char*> environment_list_;
};

struct Answer {
  std::string text;
  bool complete = false;
};

// Empty and incomplete if the program is missing.
Answer ask_tools(std::vector<std::string> words, std::chrono::nanoseconds limit);

}  // namespace cudaclean::tracking
