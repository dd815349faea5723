// Uses the driver if there is one, by weak references.
#include "program.h"

#pragma weak cuInit
#pragma weak cuMemAlloc_v2

int main(void) {
  CUdeviceptr address = 0;
  if (cuInit == NULL) {
    say("absent");
  } else {
    printf("%d %d\n", cuInit(0), cuMemAlloc_v2(&address, MIB));
  }
  return 0;
}
