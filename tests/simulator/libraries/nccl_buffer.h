// Device memory as NCCL takes it: by the virtual memory calls, unless NCCL_CUMEM_ENABLE is 0.
#pragma once

#include <cuda.h>

#include "common/settings.h"

extern "C" {
CUresult cudaFree(CUdeviceptr);
CUresult cudaGetDriverEntryPoint(const char*, void**, cuuint64_t, void*);
CUresult cudaMalloc(CUdeviceptr*, size_t);
}

namespace cudasim {

inline void* EntryPoint(const char* name) {
  void* function = nullptr;
  cudaGetDriverEntryPoint(name, &function, 0, nullptr);
  return function;
}

#define ENTRY_POINT(name) reinterpret_cast<decltype(&name)>(EntryPoint(#name))

class NcclBuffer {
 public:
  // The device must be the calling thread's. The buffer is false if there was no room for it.
  NcclBuffer(int device, size_t bytes) : bytes_(bytes) {
    if (NumberSetting("NCCL_CUMEM_ENABLE", 1) == 0) {
      cudaMalloc(&address_, bytes);
      return;
    }
    CUmemAllocationProp properties = {};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, device};
    if (ENTRY_POINT(cuMemCreate)(&handle_, bytes, &properties, 0)) return;
    if (ENTRY_POINT(cuMemAddressReserve)(&address_, bytes, 0, 0, 0)) return;
    ENTRY_POINT(cuMemMap)(address_, bytes, 0, handle_, 0);
    const CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    ENTRY_POINT(cuMemSetAccess)(address_, bytes, &access, 1);
  }

  NcclBuffer(const NcclBuffer&) = delete;
  NcclBuffer& operator=(const NcclBuffer&) = delete;

  ~NcclBuffer() {
    if (!handle_) {
      if (address_) cudaFree(address_);
      return;
    }
    ENTRY_POINT(cuMemUnmap)(address_, bytes_);
    ENTRY_POINT(cuMemRelease)(handle_);
    ENTRY_POINT(cuMemAddressFree)(address_, bytes_);
  }

  explicit operator bool() const { return address_ != 0; }

 private:
  size_t bytes_;
  CUdeviceptr address_ = 0;
  CUmemGenericAllocationHandle handle_ = 0;
};

}  // namespace cudasim
