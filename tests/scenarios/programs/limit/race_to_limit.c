// Eight threads allocate a MiB at a time. With "fill", each goes on until it is refused; with
// "churn", each has at most one at a time. Prints how many were given and how many refused.
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "program.h"

enum { kThreads = 8, kRounds = 500 };

static CUcontext context;
static pthread_barrier_t together;
static int fill;
static atomic_int given;
static atomic_int refused;

static void* allocate(void* unused) {
  MUST(cuCtxSetCurrent(context));
  pthread_barrier_wait(&together);
  for (int round = 0; round < kRounds; ++round) {
    CUdeviceptr address = 0;
    const CUresult result = cuMemAlloc(&address, MIB);
    if (result == CUDA_ERROR_OUT_OF_MEMORY) {
      ++refused;
      break;
    }
    MUST(result);
    ++given;
    if (!fill) MUST(cuMemFree(address));
  }
  return unused;
}

int main(int count, char** words) {
  fill = count > 1 && strcmp(words[1], "fill") == 0;
  context = start_cuda();
  pthread_barrier_init(&together, NULL, kThreads);
  pthread_t threads[kThreads];
  for (int index = 0; index < kThreads; ++index)
    pthread_create(&threads[index], NULL, allocate, NULL);
  for (int index = 0; index < kThreads; ++index) pthread_join(threads[index], NULL);
  printf("%d %d\n", given, refused);
  return 0;
}
