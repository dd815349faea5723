// Eight threads allocate and free ROUNDS times each; thread N then keeps N KiB.
#include <pthread.h>

#include "program.h"

static CUcontext context;
static long rounds;

static void* churn(void* number) {
  CUdeviceptr address = 0;
  MUST(cuCtxSetCurrent(context));
  for (long round = 0; round < rounds; ++round) {
    MUST(cuMemAlloc(&address, 512));
    MUST(cuMemFree(address));
  }
  MUST(cuMemAlloc(&address, (size_t)number * 1024));
  return NULL;
}

int main(int count, char** words) {
  pthread_t threads[8];
  CUdeviceptr address = 0;
  rounds = count > 1 ? atol(words[1]) : 0;
  context = start_cuda();
  MUST(cuMemAlloc(&address, MIB));
  for (size_t n = 0; n < 8; ++n) pthread_create(&threads[n], NULL, churn, (void*)(n + 1));
  say("churning");
  for (size_t n = 0; n < 8; ++n) pthread_join(threads[n], NULL);
  return 0;
}
