// A driver that does nothing and takes no lock, so that a benchmark sees the shim's cost alone.
#include <cuda.h>
#include <stdatomic.h>

static _Thread_local CUcontext current;
static _Thread_local CUdeviceptr next_address;
static _Thread_local CUdeviceptr last_freed;
static atomic_ullong threads;
static char the_context;

CUresult cuInit(unsigned flags) { return flags == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE; }

CUresult cuDeviceGetCount(int* count) {
  *count = 1;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  *context = (CUcontext)&the_context;
  return device == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  current = context;
  if (next_address == 0) next_address = ++threads << 40;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = current;
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  *address = last_freed != 0 ? last_freed : (next_address += bytes);
  last_freed = 0;
  return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
  last_freed = address;
  return CUDA_SUCCESS;
}
