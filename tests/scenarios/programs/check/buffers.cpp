// Takes two buffers through one helper. The argument is the second one's size in MiB.
#include <cstdlib>

#include "program.h"

namespace {

CUdeviceptr take(size_t bytes) {
  CUdeviceptr address = 0;
  MUST(cuMemAlloc(&address, bytes));  // takes
  return address;
}

CUdeviceptr load_table() { return take(64 * MIB); }
CUdeviceptr make_scratch(size_t mib) { return take(mib * MIB); }

}  // namespace

int main(int count, char** words) {
  if (count != 2) return 2;
  CUcontext context = nullptr;
  MUST(cuInit(0));
  MUST(cuDevicePrimaryCtxRetain(&context, 0));
  MUST(cuCtxSetCurrent(context));
  const CUdeviceptr table = load_table();
  MUST(cuMemFree(make_scratch(std::strtoul(words[1], nullptr, 10))));
  MUST(cuMemFree(table));
  return 0;
}
