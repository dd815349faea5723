// Devices, and the primary context that the runtime keeps for each.
#include <mutex>

#include "cudart/runtime.h"

namespace cudasim {

namespace {

constexpr int kMaxDevices = 16;
std::mutex primaries_mutex;
CUcontext primaries[kMaxDevices];
thread_local int chosen_device = 0;

CUresult SetDevice(int device) {
  if (device < 0 || device >= kMaxDevices) return CUDA_ERROR_INVALID_DEVICE;
  const std::lock_guard lock(primaries_mutex);
  if (!primaries[device]) {
    if (CUresult error = DRIVER(cuDevicePrimaryCtxRetain)(&primaries[device], device)) return error;
  }
  chosen_device = device;
  return DRIVER(cuCtxSetCurrent)(primaries[device]);
}

CUresult GetDevice(int* out) {
  const CUresult result = DRIVER(cuCtxGetDevice)(out);
  if (result != CUDA_ERROR_INVALID_CONTEXT && result != CUDA_ERROR_CONTEXT_IS_DESTROYED)
    return result;
  *out = chosen_device;
  return CUDA_SUCCESS;
}

CUresult ResetDevice() {
  int device;
  if (CUresult error = GetDevice(&device)) return error;
  const std::lock_guard lock(primaries_mutex);
  if (CUresult error = DRIVER(cuDevicePrimaryCtxReset)(device)) return error;
  if (primaries[device]) DRIVER(cuDevicePrimaryCtxRelease)(device);
  primaries[device] = nullptr;
  return DRIVER(cuCtxSetCurrent)(nullptr);
}

}  // namespace

CUresult EnterContext() {
  if (CUresult error = InitDriver()) return error;
  CUcontext current = nullptr;
  if (CUresult error = DRIVER(cuCtxGetCurrent)(&current)) return error;
  return current ? CUDA_SUCCESS : SetDevice(chosen_device);
}

}  // namespace cudasim

using namespace cudasim;

RUNTIME_WITH_DRIVER(cudaGetDeviceCount, (int* out), DRIVER(cuDeviceGetCount)(out))
RUNTIME_WITH_DRIVER(cudaGetDevice, (int* out), GetDevice(out))
RUNTIME_WITH_DRIVER(cudaSetDevice, (int device), SetDevice(device))
RUNTIME_WITH_DRIVER(cudaDeviceReset, (), ResetDevice())
RUNTIME_WITH_DRIVER(cudaDeviceGetAttribute, (int* out, CUdevice_attribute which, int device),
                    DRIVER(cuDeviceGetAttribute)(out, which, device))
RUNTIME_WITH_DRIVER(cudaDeviceGetPCIBusId, (char* out, int length, int device),
                    DRIVER(cuDeviceGetPCIBusId)(out, length, device))
RUNTIME_WITH_DRIVER(cudaDeviceCanAccessPeer, (int* out, int device, int peer),
                    DRIVER(cuDeviceCanAccessPeer)(out, device, peer))
RUNTIME_WITH_CONTEXT(cudaDeviceSynchronize, (), DRIVER(cuCtxSynchronize)())
RUNTIME_WITH_DRIVER(cudaSetDeviceFlags, (), CUDA_SUCCESS)
