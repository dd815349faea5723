// Another tool that stands in front of the driver and the C library.
#include <dlfcn.h>

#include "program.h"

CUresult cuMemAlloc(CUdeviceptr* out, size_t bytes) {
  void* from = getenv("BY_HANDLE") != NULL ? dlopen("libcuda.so.1", RTLD_NOW) : RTLD_NEXT;
  CUresult (*next)(CUdeviceptr*, size_t) = dlsym(from, "cuMemAlloc_v2");
  say("interposed");
  return next(out, bytes);
}

pid_t getpgrp(void) {
  pid_t (*next)(void) = dlsym(RTLD_NEXT, "getpgrp");
  return next == getpgrp ? -1 : next();
}
