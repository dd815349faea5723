// The main thread ends, and another lives on with the GPU.
#include <pthread.h>

#include "program.h"

static void* stay(void* unused) {
  sleep(600);
  return unused;
}

int main(void) {
  start_cuda();
  CUdeviceptr memory = 0;
  MUST(cuMemAlloc(&memory, 8 * MIB));
  pthread_t thread;
  pthread_create(&thread, NULL, stay, NULL);
  say("ready");
  pthread_exit(NULL);
}
