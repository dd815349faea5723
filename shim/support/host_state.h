// Guards for the state of a thread that belongs to the program.
#pragma once

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdint>

#include "pinned.h"

namespace cudaclean {

// Returns the mask that the thread had. It calls no function that anyone interposes.
inline uint64_t set_signal_mask(uint64_t mask) {
  uint64_t before = 0;
  syscall(SYS_rt_sigprocmask, SIG_SETMASK, &mask, &before, sizeof mask);
  return before;
}

class KeepErrno : Pinned {
 public:
  ~KeepErrno() { errno = saved_; }

 private:
  int saved_ = errno;
};

// Our file operations must not become cancellation points of the call that we wrap.
class NoCancel : Pinned {
 public:
  NoCancel() { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &saved_); }
  ~NoCancel() { pthread_setcancelstate(saved_, nullptr); }

 private:
  int saved_ = PTHREAD_CANCEL_ENABLE;
};

// Marks a thread as inside a wrapped call. Calls that it makes meanwhile pass straight through,
// and it is not a safe moment to hold that thread.
class InsideHook : Pinned {
 public:
  InsideHook() { inside_ = true; }
  ~InsideHook() { inside_ = outer_; }
  static bool now() { return inside_; }

 private:
  static inline thread_local bool inside_ = false;
  bool outer_ = inside_;
};

}  // namespace cudaclean
