// Physical handles and their mappings. None of this needs a context or ends with one.
#include "driver/entry.h"

namespace cudasim {
namespace {

constexpr uint64_t kGranularity = 2 << 20;

bool Granular(uint64_t bytes) { return bytes != 0 && bytes % kGranularity == 0; }

Physical* FindUnreleased(CUmemGenericAllocationHandle handle) {
  Physical* physical = Find(driver().physicals, handle);
  return physical && physical->references > 0 ? physical : nullptr;
}

CUmemGenericAllocationHandle AddPhysical(const Physical& physical) {
  const auto handle = NewHandle<CUmemGenericAllocationHandle>(physical.charge.gpu);
  driver().physicals.emplace(handle, physical);
  return handle;
}

void FreeIfUnused(CUmemGenericAllocationHandle handle) {
  const Physical& physical = driver().physicals.at(handle);
  if (physical.references > 0 || physical.mappings > 0) return;
  driver().account.Return(physical.charge);
  driver().physicals.erase(handle);
}

bool Reserved(CUdeviceptr address, uint64_t bytes) {
  auto found = driver().reservations.upper_bound(address);
  if (found == driver().reservations.begin()) return false;
  --found;
  return bytes <= found->second && address - found->first <= found->second - bytes;
}

bool AnyMapped(CUdeviceptr address, uint64_t bytes) {
  auto& all = driver().mappings;
  return FindRange(all, address) != all.end() ||
         all.lower_bound(address) != all.lower_bound(address + bytes);
}

// Whether the range is made of whole mappings, with no gap.
bool WhollyMapped(CUdeviceptr address, uint64_t bytes) {
  uint64_t covered = 0;
  while (covered < bytes) {
    const Mapping* mapping = Find(driver().mappings, address + covered);
    if (!mapping) return false;
    covered += mapping->bytes;
  }
  return bytes != 0 && covered == bytes;
}

}  // namespace
}  // namespace cudasim

using namespace cudasim;

CUresult cuMemGetAllocationGranularity(size_t* out, const CUmemAllocationProp*,
                                       CUmemAllocationGranularity_flags) {
  return Call(__func__, [&] { return Give(out, kGranularity); });
}

CUresult cuMemAddressReserve(CUdeviceptr* out, size_t bytes, size_t, CUdeviceptr,
                             unsigned long long flags) {
  return Call(__func__, [&] {
    if (!out || !Granular(bytes) || flags != 0) return CUDA_ERROR_INVALID_VALUE;
    if (bytes > AddressSpace::kLargest) return CUDA_ERROR_OUT_OF_MEMORY;
    *out = driver().addresses.Take(bytes);
    driver().reservations[*out] = bytes;
    return CUDA_SUCCESS;
  });
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t bytes) {
  return Call(__func__, [&] {
    const uint64_t* reserved = Find(driver().reservations, address);
    if (!reserved || *reserved != bytes || AnyMapped(address, bytes))
      return CUDA_ERROR_INVALID_VALUE;
    driver().reservations.erase(address);
    driver().addresses.Return(address, bytes);
    return CUDA_SUCCESS;
  });
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* out, size_t bytes,
                     const CUmemAllocationProp* properties, unsigned long long flags) {
  const bool on_device = properties && properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE;
  return CallOnDevice(__func__, on_device ? properties->location.id : 0, [&](Device& device) {
    if (!out || !properties || !Granular(bytes) || flags != 0 ||
        properties->location.type == CU_MEM_LOCATION_TYPE_INVALID) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    if (properties->requestedHandleTypes & ~CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)
      return CUDA_ERROR_NOT_SUPPORTED;
    const Charge charge = {device.gpu, on_device ? bytes : 0};
    if (CUresult error = driver().account.Take(charge)) return error;
    return Give(out, AddPhysical({charge, bytes, *properties}));
  });
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  return Call(__func__, [&] {
    Physical* physical = FindUnreleased(handle);
    if (!physical) return CUDA_ERROR_INVALID_VALUE;
    --physical->references;
    FreeIfUnused(handle);
    return CUDA_SUCCESS;
  });
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle* out, void* address) {
  return Call(__func__, [&] {
    const auto found = FindRange(driver().mappings, CUdeviceptr(address));
    if (!out || found == driver().mappings.end()) return CUDA_ERROR_INVALID_VALUE;
    ++driver().physicals.at(found->second.handle).references;
    return Give(out, found->second.handle);
  });
}

CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags) {
  return Call(__func__, [&] {
    Physical* physical = FindUnreleased(handle);
    if (!physical || offset != 0 || flags != 0 || !Granular(address) || !Granular(bytes) ||
        bytes > physical->bytes || !Reserved(address, bytes) || AnyMapped(address, bytes)) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    ++physical->mappings;
    driver().mappings[address] = {bytes, handle};
    return CUDA_SUCCESS;
  });
}

CUresult cuMemUnmap(CUdeviceptr address, size_t bytes) {
  return Call(__func__, [&] {
    if (!WhollyMapped(address, bytes)) return CUDA_ERROR_INVALID_VALUE;
    driver().contents.Erase(address, bytes);
    auto& all = driver().mappings;
    for (auto it = all.find(address); it != all.end() && it->first < address + bytes;
         it = all.erase(it)) {
      --driver().physicals.at(it->second.handle).mappings;
      FreeIfUnused(it->second.handle);
    }
    return CUDA_SUCCESS;
  });
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t bytes, const CUmemAccessDesc* access, size_t) {
  return Call(__func__, [&] {
    return access && WhollyMapped(address, bytes) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
  });
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp* out,
                                                CUmemGenericAllocationHandle handle) {
  return Call(__func__, [&] {
    const Physical* physical = FindUnreleased(handle);
    return physical ? Give(out, physical->properties) : CUDA_ERROR_INVALID_VALUE;
  });
}

CUresult cuMemExportToShareableHandle(void* out, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long) {
  return Call(__func__, [&] {
    Physical* physical = FindUnreleased(handle);
    if (!out || !physical || type != physical->properties.requestedHandleTypes || !type)
      return CUDA_ERROR_INVALID_VALUE;
    if (physical->charge.bytes == 0) return CUDA_ERROR_NOT_SUPPORTED;  // It is on the host.
    return driver().account.ExportToDescriptor(physical->charge, *static_cast<int*>(out));
  });
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle* out, void* descriptor,
                                        CUmemAllocationHandleType type) {
  return Call(__func__, [&] {
    if (!out) return CUDA_ERROR_INVALID_VALUE;
    if (type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) return CUDA_ERROR_NOT_SUPPORTED;
    Charge charge;
    if (CUresult error = driver().account.ImportFromDescriptor(intptr_t(descriptor), charge))
      return error;
    CUmemAllocationProp properties = {};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.requestedHandleTypes = type;
    properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, OrdinalOf(charge.gpu)};
    return Give(out, AddPhysical({charge, charge.bytes, properties}));
  });
}
