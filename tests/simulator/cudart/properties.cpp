// cudaDeviceProp. Its layout differs between the runtimes, and the build has one set of headers.
#include <cstring>

#include "cudart/runtime.h"

namespace cudasim {
namespace {

// The offsets are those of each runtime's driver_types.h.
struct Property {
  CUdevice_attribute attribute;
  size_t in_12;
  size_t in_13;
};

// A size_t among these takes its value in its low half.
constexpr Property kProperties[] = {
    {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, 296, 296},
    {CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK, 304, 304},
    {CU_DEVICE_ATTRIBUTE_WARP_SIZE, 308, 308},
    {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 320, 320},
    {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X, 324, 324},
    {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y, 328, 328},
    {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z, 332, 332},
    {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, 336, 336},
    {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y, 340, 340},
    {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z, 344, 344},
    {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 360, 360},
    {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 364, 364},
    {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 388, 384},
    {CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY, 400, 392},
    {CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, 584, 568},
    {CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING, 604, 588},
    {CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, 612, 592},
    {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 616, 596},
    {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 624, 604},
    {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, 640, 624},
    {CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR, 648, 632},
    {CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY, 652, 636},
    {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 696, 672},
    {CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR, 712, 688},
    {CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, 744, 720},
};

struct PropertiesStart {
  char name[256];
  CUuuid uuid;
  char luid[16];
  size_t total_memory;
};

CUresult GetProperties(PropertiesStart* out, int device) {
  auto* bytes = reinterpret_cast<char*>(out);
  std::memset(bytes, 0, CUDASIM_MAJOR == 12 ? 1032 : 1008);
  for (const auto& [attribute, in_12, in_13] : kProperties) {
    auto* field = reinterpret_cast<int*>(bytes + (CUDASIM_MAJOR == 12 ? in_12 : in_13));
    if (CUresult error = DRIVER(cuDeviceGetAttribute)(field, attribute, device)) return error;
  }
  DRIVER(cuDeviceGetName)(out->name, sizeof out->name, device);
  DRIVER(cuDeviceGetUuid)(&out->uuid, device);
  return DRIVER(cuDeviceTotalMem)(&out->total_memory, device);
}

}  // namespace
}  // namespace cudasim

RUNTIME_WITH_DRIVER(RUNTIME_V2(cudaGetDeviceProperties), (void* out, int device),
                    cudasim::GetProperties(static_cast<cudasim::PropertiesStart*>(out), device))
