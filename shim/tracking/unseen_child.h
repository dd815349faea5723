// Runs a command so that the program gets no SIGCHLD, has nothing to wait for, and lends it no
// file. Safe in signal handlers.
#pragma once

#include <chrono>
#include <string_view>

#include "pinned.h"

namespace cudaclean::tracking {

struct Errand;

class UnseenChild : Pinned {
 public:
  // Returns once it is over. Both lists end with null. After `limit` the command is killed.
  UnseenChild(const char* const* words, const char* const* environment,
              std::chrono::nanoseconds limit);
  ~UnseenChild();

  std::string_view text() const;  // its standard output, as far as it came
  bool is_complete() const;       // it exited with 0 in time
  bool timed_out() const { return timed_out_; }
  bool is_left_behind() const { return is_left_behind_; }  // it may have outlived its SIGKILL

 private:
  Errand* errand_ = nullptr;
  bool timed_out_ = false;
  bool is_left_behind_ = false;
};

}  // namespace cudaclean::tracking
