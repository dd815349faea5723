// exit(), and a return from main.
//
// NVIDIA's driver shuts down in an exit handler that it registers during the first cuInit, and
// handlers run newest first. So the last moment at which it answers is a handler registered right
// after that call; the program's older handlers and destructors find it shut down, with or
// without us. For a driver that registers no handler, the release waits until all have run.
#pragma once

#include "support/host_state.h"

namespace cudaclean::ending {

// Lives across a call of cuInit, and puts handlers of ours on both sides of the driver's.
class DriverStarting : Pinned {
 public:
  DriverStarting();
  ~DriverStarting();
};
void note_exit_handler_added(void* owner);

void release_at_exit();

// Before any of the program's handlers and destructors.
void note_exit_begun(int status);
bool exit_has_begun();

// Ends a process whose exit is past its deadline: flushes, releases, and leaves with its status.
[[noreturn]] void cut_exit_short();
void release_overdue();  // its part on the warden's thread

// _exit() runs no handler, and the program chose that: it is only noted. Safe in signal handlers.
void note_immediate_exit(int status);

// On the warden's thread: releases, then sees to it that the exit finishes.
void release_and_see_exit_through(int status);

}  // namespace cudaclean::ending
