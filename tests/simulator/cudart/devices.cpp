// Devices, and the primary context that the runtime keeps for each.
#include <cstddef>
#include <mutex>

#include "cudart/runtime.h"

namespace cudasim {

// The parts of CUDA 12's cudaDeviceProp that PyTorch reads.
struct DeviceProperties {
  char name[256];
  CUuuid uuid;
  char unused1[16];
  size_t total_memory;
  size_t shared_memory_per_block;
  int registers_per_block;
  int warp_size;
  size_t pitch;
  int threads_per_block;
  int block_size[3];
  int grid_size[3];
  char unused2[12];
  int major;
  int minor;
  char unused3[20];
  int multiprocessors;
  char unused4[192];
  int pci_bus;
  char unused5[36];
  int threads_per_multiprocessor;
  char unused6[404];
};
static_assert(sizeof(DeviceProperties) == 1032);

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

CUresult GetProperties(DeviceProperties* out, int device) {
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    DRIVER(cuDeviceGetAttribute)(&value, which, device);
    return value;
  };
  *out = {};
  out->shared_memory_per_block = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK);
  out->warp_size = attribute(CU_DEVICE_ATTRIBUTE_WARP_SIZE);
  out->threads_per_block = attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
  for (int axis = 0; axis < 3; ++axis) {
    out->block_size[axis] =
        attribute(CUdevice_attribute(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X + axis));
    out->grid_size[axis] = attribute(CUdevice_attribute(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X + axis));
  }
  out->major = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  out->minor = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  out->multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  out->pci_bus = attribute(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID);
  out->threads_per_multiprocessor = attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
  DRIVER(cuDeviceGetName)(out->name, sizeof out->name, device);
  DRIVER(cuDeviceGetUuid)(&out->uuid, device);
  return DRIVER(cuDeviceTotalMem)(&out->total_memory, device);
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
RUNTIME_WITH_DRIVER(cudaGetDeviceProperties_v2, (DeviceProperties * out, int device),
                    GetProperties(out, device))
RUNTIME_WITH_DRIVER(cudaDeviceGetAttribute, (int* out, CUdevice_attribute which, int device),
                    DRIVER(cuDeviceGetAttribute)(out, which, device))
RUNTIME_WITH_DRIVER(cudaDeviceGetPCIBusId, (char* out, int length, int device),
                    DRIVER(cuDeviceGetPCIBusId)(out, length, device))
RUNTIME_WITH_DRIVER(cudaDeviceCanAccessPeer, (int* out, int device, int peer),
                    DRIVER(cuDeviceCanAccessPeer)(out, device, peer))
RUNTIME_WITH_CONTEXT(cudaDeviceSynchronize, (), DRIVER(cuCtxSynchronize)())
RUNTIME_UNSUPPORTED(cudaDeviceEnablePeerAccess)
RUNTIME_UNSUPPORTED(cudaProfilerStart)
RUNTIME_UNSUPPORTED(cudaProfilerStop)
