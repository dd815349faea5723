// The linker sends the shim's calls through these. All take only integers and pointers, and return
// at most two.
#include <cstdio>
#include <cstdlib>
#include <mutex>

#include "checked_calls.h"
#include "support/short_lock.h"

namespace {

struct Returned {
  long first;
  long second;
};

void check(const char* name, long first_argument) {
  if (!cudaclean::ShortLock::held_by_this_thread) return;
  std::fprintf(stderr, "%s(%ld, ...) was called under the shim's lock\n", name, first_argument);
  std::abort();
}

}  // namespace

#define WRAP(name)                                                                            \
  extern "C" Returned __real_##name(long, long, long, long, long, long, long);                \
  extern "C" Returned __wrap_##name(long a, long b, long c, long d, long e, long f, long g) { \
    check(#name, a);                                                                          \
    return __real_##name(a, b, c, d, e, f, g);                                                \
  }
CHECKED_CALLS(WRAP)

// Shows that the check works.
extern "C" [[gnu::visibility("default")]] int look_at_a_file_under_a_lock() {
  cudaclean::ShortLock mutex;
  const std::lock_guard lock(mutex);
  return access("/", F_OK);
}
