// Keeps stack captures and forks apart. A capture may hold the loader's lock, and a child forked
// at that moment would hang in its first dlopen.
#pragma once

#include <atomic>

#include "support/host_state.h"

namespace cudaclean::stacks {

class CapturePermit : Pinned {
 public:
  CapturePermit();
  ~CapturePermit();
  // False if a fork took so long that it may be waiting for this very thread.
  explicit operator bool() const { return count_ != nullptr; }

 private:
  std::atomic<int>* count_ = nullptr;
};

void pause_captures();
void resume_captures();

}  // namespace cudaclean::stacks
