// Places our exit handlers among the program's.
//
// NVIDIA's driver shuts down in an exit handler that it registers during the first cuInit, and
// handlers run newest first. So the last moment at which it answers is a handler registered right
// after that call; the program's older handlers and destructors find it shut down, with or
// without us. For a driver that registers no handler, the release waits until all have run.
#pragma once

#include "pinned.h"

namespace cudaclean::ending {

// Lives across a call of cuInit, and puts handlers of ours on both sides of the driver's.
class DriverStarting : Pinned {
 public:
  DriverStarting();
  ~DriverStarting();
};

// Before each registration of an exit handler.
void note_exit_handler(void* owner);

// If cuInit was called where we could not see it, the driver's handler is older than this one.
void release_before_older_handlers();

}  // namespace cudaclean::ending
