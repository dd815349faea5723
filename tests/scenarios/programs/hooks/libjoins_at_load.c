// Its constructor, which has the loader's lock, waits for a thread that uses the GPU.
#include "lifecycle/lifecycle.h"

static void* allocate(void* unused) {
  start_cuda();
  take(MIB);
  return unused;
}

__attribute__((constructor)) static void join(void) { pthread_join(start_thread(allocate), NULL); }
