// Where a signal found a thread, and so whether it may be held there.
#pragma once

#include <ucontext.h>

#include <array>
#include <cstdint>

namespace cudaclean::ending {

enum class Position {
  kInProgram,
  kInCLibrary,   // and not in a system call, so perhaps with one of its locks
  kInAllocator,  // or in fork(), which takes all of the allocator's locks
  kInDriver,     // a thread of the program, in the middle of a driver call
  kInRuntime,    // with no other frame: just started, perhaps by the driver, or the C library's own
  kDriversOwn,   // a thread that the driver started
};

void learn_code_ranges();

// For the handler's own thread. Needs catch_faults().
Position position_of(const ucontext_t& interrupted);

// What a thread was blocked in, as /proc told before the thread was signalled.
struct BlockedCall {
  long number = -1;
  std::array<uintptr_t, 6> arguments{};
  uintptr_t stack = 0;
  uintptr_t next_instruction = 0;
};
BlockedCall blocked_call_of(int thread);

// Sleeps and polls fail with EINTR after any handler, whatever its flags. This makes the thread
// repeat the call instead.
void repeat_if_interrupted(ucontext_t& interrupted, const BlockedCall& seen);

}  // namespace cudaclean::ending
