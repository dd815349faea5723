// Allocates from two functions on two threads, and waits.
#include <pthread.h>

#include "program.h"

static CUcontext context;

static inline __attribute__((always_inline)) void load_weights(void) {
  CUdeviceptr weights = 0;
  cuMemAlloc(&weights, 3 * MIB);  // weights
}

static void* prefetch(void* unused) {
  pthread_setname_np(pthread_self(), "prefetcher");
  MUST(cuCtxSetCurrent(context));
  for (int count = 0; count < 2; ++count) {
    CUdeviceptr batch = 0;
    cuMemAlloc(&batch, MIB);  // batch
  }
  return unused;
}

int main(void) {
  context = start_cuda();
  load_weights();  // caller
  pthread_t thread;
  pthread_create(&thread, NULL, prefetch, NULL);
  pthread_join(thread, NULL);
  say("ready");
  wait_for_test();
  return 0;
}
