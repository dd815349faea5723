// The real driver. The shim never loads it: it only finds the copy that the program loaded.
#pragma once

#include "driver/cuda_api.h"

namespace cudaclean::driver {

bool is_loaded();

// The driver's own export; null if it has none, or is not loaded.
void* find(const char* name);

// One of the driver's functions, for the shim's own calls. A missing one gives an error.
template <class Signature>
class Entry;

template <class... Arguments>
class Entry<CUresult(Arguments...)> {
 public:
  // `older` is an earlier version with the same signature, for a driver that lacks `name`.
  explicit Entry(const char* name, const char* older = nullptr)
      : function_(reinterpret_cast<Function>(find(name))) {
    if (function_ == nullptr && older != nullptr)
      function_ = reinterpret_cast<Function>(find(older));
  }
  CUresult operator()(Arguments... arguments) const {
    return function_ != nullptr ? function_(arguments...) : CUDA_ERROR_NOT_FOUND;
  }

 private:
  using Function = CUresult (*)(Arguments...);
  Function function_;
};

#define CUDACLEAN_ENTRY(name) \
  Entry<decltype(::name)> name { #name }
#define CUDACLEAN_ENTRY_V2_OR_FIRST(name) \
  Entry<decltype(::name)> name##_v2 { #name "_v2", #name }

struct Api {
  // Queries. Those on the allocation path are all allowed during stream capture.
  CUDACLEAN_ENTRY(cuDeviceGetCount);
  CUDACLEAN_ENTRY(cuDeviceGetName);
  CUDACLEAN_ENTRY_V2_OR_FIRST(cuDeviceGetUuid);
  CUDACLEAN_ENTRY(cuDeviceTotalMem_v2);
  CUDACLEAN_ENTRY(cuCtxGetCurrent);
  CUDACLEAN_ENTRY(cuCtxGetDevice);
  CUDACLEAN_ENTRY(cuCtxFromGreenCtx);
  CUDACLEAN_ENTRY(cuCtxPushCurrent_v2);
  CUDACLEAN_ENTRY(cuCtxPopCurrent_v2);
  CUDACLEAN_ENTRY(cuDevicePrimaryCtxGetState);
  CUDACLEAN_ENTRY(cuDevicePrimaryCtxRetain);
  CUDACLEAN_ENTRY_V2_OR_FIRST(cuDevicePrimaryCtxRelease);
  CUDACLEAN_ENTRY(cuStreamGetCtx);
  CUDACLEAN_ENTRY(cuStreamIsCapturing);
  CUDACLEAN_ENTRY(cuMemGetAddressRange_v2);
  CUDACLEAN_ENTRY(cuMemGetAllocationPropertiesFromHandle);

  // The limit, the message on running out of memory, and the reserve of a stream-ordered pool.
  CUDACLEAN_ENTRY(cuMemPoolGetAttribute);
  CUDACLEAN_ENTRY(cuMemFreeAsync);
  CUDACLEAN_ENTRY(cuMemGetInfo_v2);
  CUDACLEAN_ENTRY(cuThreadExchangeStreamCaptureMode);

  // The release.
  CUDACLEAN_ENTRY(cuCtxSetCurrent);
  CUDACLEAN_ENTRY(cuCtxSynchronize);
  CUDACLEAN_ENTRY(cuCtxDestroy_v2);
  CUDACLEAN_ENTRY_V2_OR_FIRST(cuDevicePrimaryCtxReset);
  CUDACLEAN_ENTRY(cuMemFree_v2);
  CUDACLEAN_ENTRY(cuArrayDestroy);
  CUDACLEAN_ENTRY(cuMipmappedArrayDestroy);
  CUDACLEAN_ENTRY(cuIpcCloseMemHandle);
  CUDACLEAN_ENTRY(cuMemUnmap);
  CUDACLEAN_ENTRY(cuMemRelease);
  CUDACLEAN_ENTRY(cuMemPoolTrimTo);
  CUDACLEAN_ENTRY(cuDeviceGetDefaultMemPool);
};

#undef CUDACLEAN_ENTRY
#undef CUDACLEAN_ENTRY_V2_OR_FIRST

// Only once is_loaded().
const Api& api();

}  // namespace cudaclean::driver
