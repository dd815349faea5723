// Holds the GPU in state D, as the parent of a vfork does, until it is given a line.
#include <cuda.h>
#include <sched.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

static int wait_for_a_line(void* unused) {
  (void)unused;
  char byte = 0;
  return write(1, "ready\n", 6) != 6 || read(0, &byte, 1) != 1;
}

int main(void) {
  static _Alignas(16) char stack[1 << 16];
  CUcontext context = NULL;
  if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0)) return 1;
  if (clone(wait_for_a_line, stack + sizeof stack, CLONE_VFORK | SIGCHLD, NULL) < 0) return 1;
  return wait(NULL) < 0;
}
