// Uses the driver and pinned memory at each stage of exit, and prints what it got.
#include "lifecycle.h"

static char* pinned;

static void use_everything(const char* stage) {
  CUdeviceptr address = 0;
  printf("%s %s %d\n", stage, pinned, (int)cuMemAlloc(&address, MIB));
}

static void newer(void) { use_everything("newer"); }
static void older(void) { use_everything("older"); }
__attribute__((destructor)) static void destructor(void) { use_everything("destructor"); }

int main(void) {
  atexit(older);
  start_cuda();
  atexit(newer);
  take(MIB);
  MUST(cuMemAllocHost((void**)&pinned, MIB));
  strcpy(pinned, "batch");
  fork_idle_child();
  return 7;
}
