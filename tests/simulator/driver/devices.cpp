// The visible GPUs and their properties.
#include <cstdio>
#include <cstring>

#include "driver/entry.h"

namespace cudasim {
namespace {

const Gpu& Hardware(const Device& device) {
  return driver().account.board().state().gpus[device.gpu];
}

int Attribute(const Device& device, CUdevice_attribute attribute) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_MODE: return int(Hardware(device).compute_mode.load());
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID: return device.gpu + 1;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return 8;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR:
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE: return 32;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z: return 64;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y: return 1024;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return 2048;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: return 49152;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return 166912;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: return 167936;
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR: return 65536;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: return 1 << 20;
    case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH: return 5120;
    case CU_DEVICE_ATTRIBUTE_CLOCK_RATE:
    case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE: return 1400000;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X: return INT32_MAX;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y:
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z: return 65535;
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
    case CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS:
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED: return 1;
    default: return 0;
  }
}

CUresult GetUuid(const char* name, CUuuid* uuid, CUdevice ordinal) {
  return CallOnDevice(name, ordinal, [&](Device& device) {
    if (!uuid) return CUDA_ERROR_INVALID_VALUE;
    std::memcpy(uuid->bytes, Hardware(device).uuid, sizeof uuid->bytes);
    return CUDA_SUCCESS;
  });
}

}  // namespace

Device* FindDevice(CUdevice ordinal) {
  return size_t(ordinal) < driver().devices.size() ? &driver().devices[ordinal] : nullptr;
}

int GpuOf(CUdevice ordinal) {
  const Device* device = FindDevice(ordinal);
  return device ? device->gpu : kNoGpu;
}

CUdevice OrdinalOf(int gpu) {
  for (CUdevice ordinal = 0; FindDevice(ordinal); ++ordinal) {
    if (GpuOf(ordinal) == gpu) return ordinal;
  }
  return CU_DEVICE_INVALID;
}

}  // namespace cudasim

using namespace cudasim;

CUresult cuDeviceGetCount(int* count) {
  return Call(__func__, [&] { return Give(count, driver().devices.size()); });
}

CUresult cuDeviceGet(CUdevice* out, int ordinal) {
  return CallOnDevice(__func__, ordinal, [&](Device&) { return Give(out, ordinal); });
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice ordinal) {
  return GetUuid(__func__, uuid, ordinal);
}
CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice ordinal) {
  return GetUuid(__func__, uuid, ordinal);
}

CUresult cuDeviceGetName(char* name, int length, CUdevice ordinal) {
  return CallOnDevice(__func__, ordinal, [&](Device&) {
    if (!name || length <= 0) return CUDA_ERROR_INVALID_VALUE;
    std::snprintf(name, length, "Simulated GPU");
    return CUDA_SUCCESS;
  });
}

CUresult cuDeviceGetPCIBusId(char* id, int length, CUdevice ordinal) {
  return CallOnDevice(__func__, ordinal, [&](Device& device) {
    if (!id || length <= 0) return CUDA_ERROR_INVALID_VALUE;
    std::snprintf(id, length, "0000:%02X:00.0", device.gpu + 1);
    return CUDA_SUCCESS;
  });
}

CUresult cuDeviceTotalMem_v2(size_t* bytes, CUdevice ordinal) {
  return CallOnDevice(__func__, ordinal,
                      [&](Device& device) { return Give(bytes, Hardware(device).capacity); });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice ordinal) {
  return CallOnDevice(__func__, ordinal,
                      [&](Device& device) { return Give(value, Attribute(device, attribute)); });
}

CUresult cuDeviceCanAccessPeer(int* can, CUdevice ordinal, CUdevice) {
  return CallOnDevice(__func__, ordinal, [&](Device&) { return Give(can, 0); });
}
