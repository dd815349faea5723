// Allocation and copies.
#include "cudart/runtime.h"

namespace cudasim {

// cudaPointerAttributes.
struct PointerAttributes {
  unsigned type;
  int device;
  CUdeviceptr on_device;
  CUdeviceptr on_host;
};

namespace {

CUresult Allocate(CUdeviceptr* out, size_t bytes) {
  if (bytes != 0 || !out) return DRIVER(cuMemAlloc)(out, bytes);
  *out = 0;
  return CUDA_SUCCESS;
}

CUresult GetPointerAttributes(PointerAttributes* out, CUdeviceptr address) {
  *out = {0, CU_DEVICE_INVALID, 0, 0};
  CUpointer_attribute asked[] = {
      CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
      CU_POINTER_ATTRIBUTE_DEVICE_POINTER, CU_POINTER_ATTRIBUTE_HOST_POINTER};
  void* answers[] = {&out->type, &out->device, &out->on_device, &out->on_host};
  return DRIVER(cuPointerGetAttributes)(4, asked, answers, address);
}

// Rows lie `pitch` bytes apart.
CUresult CopyRows(CUdeviceptr to, size_t to_pitch, CUdeviceptr from, size_t from_pitch,
                  size_t width, size_t height, CUstream stream) {
  CUresult result = CUDA_SUCCESS;
  for (size_t row = 0; row < height && !result; ++row) {
    result = DRIVER(cuMemcpyAsync)(to + row * to_pitch, from + row * from_pitch, width, stream);
  }
  return result;
}

}  // namespace
}  // namespace cudasim

using namespace cudasim;

RUNTIME_WITH_CONTEXT(cudaMalloc, (CUdeviceptr * out, size_t bytes), Allocate(out, bytes))
RUNTIME_WITH_CONTEXT(cudaMallocManaged, (CUdeviceptr * out, size_t bytes, unsigned flags),
                     DRIVER(cuMemAllocManaged)(out, bytes, flags))
RUNTIME_WITH_CONTEXT(cudaFree, (CUdeviceptr address),
                     address ? DRIVER(cuMemFree)(address) : CUDA_SUCCESS)
RUNTIME_WITH_CONTEXT(cudaMemGetInfo, (size_t * free, size_t* total),
                     DRIVER(cuMemGetInfo)(free, total))
RUNTIME_WITH_CONTEXT(cudaPointerGetAttributes, (PointerAttributes * out, CUdeviceptr address),
                     GetPointerAttributes(out, address))

RUNTIME_WITH_CONTEXT(cudaHostAlloc, (void** out, size_t bytes, unsigned flags),
                     DRIVER(cuMemHostAlloc)(out, bytes, flags))
RUNTIME_WITH_CONTEXT(cudaMallocHost, (void** out, size_t bytes),
                     DRIVER(cuMemHostAlloc)(out, bytes, 0))
RUNTIME_WITH_CONTEXT(cudaFreeHost, (void* memory), DRIVER(cuMemFreeHost)(memory))
RUNTIME_WITH_CONTEXT(cudaHostRegister, (void* memory, size_t bytes, unsigned flags),
                     DRIVER(cuMemHostRegister)(memory, bytes, flags))
RUNTIME_WITH_CONTEXT(cudaHostUnregister, (void* memory), DRIVER(cuMemHostUnregister)(memory))

RUNTIME_WITH_CONTEXT(cudaMallocAsync, (CUdeviceptr * out, size_t bytes, CUstream stream),
                     DRIVER(cuMemAllocAsync)(out, bytes, stream))
RUNTIME_WITH_CONTEXT(cudaFreeAsync, (CUdeviceptr address, CUstream stream),
                     DRIVER(cuMemFreeAsync)(address, stream))
RUNTIME_WITH_CONTEXT(cudaDeviceGetDefaultMemPool, (CUmemoryPool * out, int device),
                     DRIVER(cuDeviceGetDefaultMemPool)(out, device))
RUNTIME_WITH_CONTEXT(cudaMemPoolGetAttribute,
                     (CUmemoryPool pool, CUmemPool_attribute which, void* out),
                     DRIVER(cuMemPoolGetAttribute)(pool, which, out))
RUNTIME_WITH_CONTEXT(cudaMemPoolSetAttribute,
                     (CUmemoryPool pool, CUmemPool_attribute which, void* value),
                     DRIVER(cuMemPoolSetAttribute)(pool, which, value))
RUNTIME_WITH_CONTEXT(cudaMemPoolSetAccess,
                     (CUmemoryPool pool, const CUmemAccessDesc* access, size_t count),
                     DRIVER(cuMemPoolSetAccess)(pool, access, count))
RUNTIME_WITH_CONTEXT(cudaMemPoolTrimTo, (CUmemoryPool pool, size_t keep),
                     DRIVER(cuMemPoolTrimTo)(pool, keep))

RUNTIME_WITH_CONTEXT(cudaIpcGetMemHandle, (CUipcMemHandle * out, CUdeviceptr address),
                     DRIVER(cuIpcGetMemHandle)(out, address))
RUNTIME_WITH_CONTEXT(cudaIpcOpenMemHandle,
                     (CUdeviceptr * out, CUipcMemHandle handle, unsigned flags),
                     DRIVER(cuIpcOpenMemHandle)(out, handle, flags))
RUNTIME_WITH_CONTEXT(cudaIpcCloseMemHandle, (CUdeviceptr address),
                     DRIVER(cuIpcCloseMemHandle)(address))

RUNTIME_WITH_CONTEXT(cudaMemcpy, (CUdeviceptr to, CUdeviceptr from, size_t bytes, int),
                     DRIVER(cuMemcpy)(to, from, bytes))
RUNTIME_WITH_CONTEXT(cudaMemcpyAsync,
                     (CUdeviceptr to, CUdeviceptr from, size_t bytes, int, CUstream stream),
                     DRIVER(cuMemcpyAsync)(to, from, bytes, stream))
RUNTIME_WITH_CONTEXT(cudaMemcpyPeerAsync,
                     (CUdeviceptr to, int, CUdeviceptr from, int, size_t bytes, CUstream stream),
                     DRIVER(cuMemcpyAsync)(to, from, bytes, stream))
RUNTIME_WITH_CONTEXT(cudaMemcpy2DAsync,
                     (CUdeviceptr to, size_t to_pitch, CUdeviceptr from, size_t from_pitch,
                      size_t width, size_t height, int, CUstream stream),
                     CopyRows(to, to_pitch, from, from_pitch, width, height, stream))
RUNTIME_WITH_CONTEXT(cudaMemset, (CUdeviceptr to, int value, size_t bytes),
                     DRIVER(cuMemsetD8)(to, value, bytes))
RUNTIME_WITH_CONTEXT(cudaMemsetAsync, (CUdeviceptr to, int value, size_t bytes, CUstream stream),
                     DRIVER(cuMemsetD8Async)(to, value, bytes, stream))
