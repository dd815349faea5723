// Brings CUDA up in a program that knows nothing of it, as soon as it is loaded. With CUDA_UP_IN
// set, only in programs whose name starts with that: a preload reaches every child.
#include <errno.h>
#include <string.h>

#include "program.h"

__attribute__((constructor)) static void bring_cuda_up(void) {
  const char* wanted = getenv("CUDA_UP_IN");
  if (wanted != NULL && strncmp(program_invocation_short_name, wanted, strlen(wanted)) != 0) return;
  start_cuda();
  CUdeviceptr memory = 0;
  MUST(cuMemAlloc(&memory, 4096));
}
