// A holder in state D: a vfork parent waits in the kernel until its child is done.
#include "program.h"

int main(void) {
  start_cuda();
  say("ready");
  if (vfork() == 0) {  // NOLINT: waiting in the child is the point
    wait_for_test();   // NOLINT
    _exit(0);
  }
  return 0;
}
