// Leaves 3 MiB of device memory, after a peak of 7 MiB. Fails if a call changes errno.
#include <errno.h>

#include "program.h"

static CUdeviceptr make_buffer(size_t bytes) {
  CUdeviceptr address = 0;
  MUST(cuMemAlloc(&address, bytes));
  return address;
}

int main(void) {
  errno = EILSEQ;
  start_cuda();
  make_buffer(3 * MIB);
  MUST(cuMemFree(make_buffer(4 * MIB)));
  if (cuMemFree(1) != CUDA_ERROR_INVALID_VALUE) return 1;
  if (errno != EILSEQ) return 2;
  say("done");
  return 0;
}
