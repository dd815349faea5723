// hold_many LIVE PAIRS: makes PAIRS allocate-and-free pairs, then LIVE allocations; prints the
// nanoseconds that took and the private memory that it added, and waits for its input to end.
#include <cuda.h>
#include <malloc.h>
#include <unistd.h>

#include "timing.h"

static size_t heap_bytes(void) {
  const struct mallinfo2 heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

int main(int count, char** words) {
  CUcontext context = NULL;
  if (count < 3 || cuInit(0) != CUDA_SUCCESS) return 1;
  cuDevicePrimaryCtxRetain(&context, 0);
  cuCtxSetCurrent(context);
  const size_t heap = heap_bytes();
  const double started = now_ns();
  CUdeviceptr address = 0;
  for (long left = strtol(words[2], NULL, 10); left > 0; --left) {
    cuMemAlloc(&address, 512);
    cuMemFree(address);
  }
  for (long left = strtol(words[1], NULL, 10); left > 0; --left) cuMemAlloc(&address, 512);
  printf("%f %zu\n", now_ns() - started, heap_bytes() - heap);
  fflush(stdout);
  return getchar() == EOF ? 0 : 1;
}
