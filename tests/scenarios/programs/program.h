// What the scenarios' C and C++ programs share.
#pragma once

#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)

#define MUST(call) must((call), #call)
static inline void must(CUresult result, const char* call) {
  if (result == CUDA_SUCCESS) return;
  fprintf(stderr, "%s gave %d\n", call, (int)result);
  _exit(90);
}

static inline CUcontext start_cuda(void) {
  CUcontext context = NULL;  // NOLINT(modernize-use-nullptr): C includes this too
  MUST(cuInit(0));
  MUST(cuDevicePrimaryCtxRetain(&context, 0));
  MUST(cuCtxSetCurrent(context));
  return context;
}

static inline void say(const char* line) {
  puts(line);
  fflush(stdout);
}

// Until the test sends a line, or closes our input.
static inline void wait_for_test(void) {
  char letter = 0;
  while (read(STDIN_FILENO, &letter, 1) == 1 && letter != '\n') {
  }
}
