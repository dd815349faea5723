// The body of two plugins whose code differs only in the size of a stack frame.
#pragma once

#include "program.h"

int allocate_in_plugin(void) {
  volatile char frame[FRAME_BYTES];
  CUdeviceptr address = 0;
  frame[0] = 0;
  return (int)cuMemAlloc(&address, MIB) + frame[0];
}
