// Stands in for PyTorch's pool. With SILENT it is a release that reports nothing.
#include <cuda.h>

#include <atomic>

#include "pools/c10.h"

namespace {
std::atomic<size_t> reserved{0};
}

extern "C" int reserve(size_t bytes) {
  CUdeviceptr segment = 0;
  const CUresult result = cuMemAlloc(&segment, bytes);
  if (result == CUDA_SUCCESS) reserved += bytes;
  return result;
}

extern "C" void report([[maybe_unused]] void* block, [[maybe_unused]] int64_t bytes,
                       [[maybe_unused]] int8_t type, [[maybe_unused]] int8_t index) {
#ifndef SILENT
  if (block == nullptr) return c10::reportOutOfMemoryToProfiler(bytes, 0, reserved, {type, index});
  c10::reportMemoryUsageToProfiler(block, bytes, 0, reserved, {type, index});
#endif
}
