// Plain, pitched and managed device memory, and questions about pointers.
#include <sys/mman.h>

#include <optional>

#include "driver/entry.h"

namespace cudasim {
namespace {

CUresult AllocateDevice(CUdeviceptr* out, uint64_t bytes) {
  if (!out || bytes == 0) return CUDA_ERROR_INVALID_VALUE;
  const Charge charge = {GpuOf(CurrentContext()), bytes};
  if (CUresult error = driver().account.Take(charge)) return error;
  return Give(out, AddDeviceAllocation({Kind::kDevice, bytes, CurrentContext(), charge}));
}

// The 32-bit functions work only in a context of their own era, which we never make.
CUresult RefuseLegacy() { return CUDA_ERROR_INVALID_CONTEXT; }

// A mapping of cuMemCreate's memory is described as an allocation too.
std::optional<std::pair<CUdeviceptr, Allocation>> Containing(CUdeviceptr address) {
  const auto allocation = FindRange(driver().allocations, address);
  if (allocation != driver().allocations.end()) return *allocation;
  const auto mapping = FindRange(driver().mappings, address);
  if (mapping == driver().mappings.end()) return std::nullopt;
  const Charge& charge = driver().physicals.at(mapping->second.handle).charge;
  return {{mapping->first, {Kind::kDevice, mapping->second.bytes, nullptr, charge}}};
}

CUresult DescribePointer(void* out, CUpointer_attribute attribute, CUdeviceptr address) {
  const auto found = Containing(address);
  if (!out || !found) return CUDA_ERROR_INVALID_VALUE;
  const auto& [start, allocation] = *found;
  const bool on_host = allocation.kind == Kind::kPinned || allocation.kind == Kind::kRegistered;
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      return Give(static_cast<CUcontext*>(out), allocation.context);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      return Give(static_cast<unsigned*>(out), on_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
      if (!on_host && allocation.kind != Kind::kManaged) return CUDA_ERROR_INVALID_VALUE;
      [[fallthrough]];
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER: return Give(static_cast<CUdeviceptr*>(out), address);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      return Give(static_cast<unsigned*>(out), allocation.kind == Kind::kManaged);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      return Give(static_cast<int*>(out), OrdinalOf(allocation.charge.gpu));
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: return Give(static_cast<CUdeviceptr*>(out), start);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE: return Give(static_cast<size_t*>(out), allocation.bytes);
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
      return Give(static_cast<CUmemoryPool*>(out), allocation.pool);
    default: return CUDA_ERROR_NOT_SUPPORTED;
  }
}

}  // namespace

CUdeviceptr AddDeviceAllocation(const Allocation& allocation) {
  const CUdeviceptr address = driver().addresses.Take(allocation.bytes);
  driver().allocations.emplace(address, allocation);
  return address;
}

CUresult AddManagedAllocation(CUdeviceptr* out, Allocation allocation) {
  void* memory = mmap(nullptr, allocation.bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
  allocation.charge.bytes = allocation.bytes;
  if (driver().account.Take(allocation.charge))
    allocation.charge.bytes = 0;  // It stays on the host.
  driver().allocations[CUdeviceptr(memory)] = allocation;
  return Give(out, CUdeviceptr(memory));
}

Allocations::iterator Release(Allocations::iterator entry) {
  const auto& [address, allocation] = *entry;
  driver().account.Return(allocation.charge);
  if (allocation.kind == Kind::kPooled) ReturnToPool(allocation.pool, allocation.bytes);
  if (allocation.kind == Kind::kManaged || allocation.kind == Kind::kPinned) {
    munmap(reinterpret_cast<void*>(address), allocation.bytes);
  } else if (allocation.kind != Kind::kRegistered) {
    driver().contents.Erase(address, allocation.bytes);
    driver().addresses.Return(address, allocation.bytes);
  }
  return driver().allocations.erase(entry);
}

CUresult FreeDeviceMemory(CUdeviceptr address) {
  if (address == 0) return CUDA_SUCCESS;
  const auto found = driver().allocations.find(address);
  if (found == driver().allocations.end()) return CUDA_ERROR_INVALID_VALUE;
  const Kind kind = found->second.kind;
  if (kind == Kind::kImported || kind == Kind::kPinned || kind == Kind::kRegistered) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  Release(found);
  return CUDA_SUCCESS;
}

}  // namespace cudasim

using namespace cudasim;

CUresult cuMemAlloc_v2(CUdeviceptr* out, size_t bytes) {
  return CallOutsideCapture(__func__, [&] { return AllocateDevice(out, bytes); });
}

CUresult cuMemAllocPitch_v2(CUdeviceptr* out, size_t* pitch, size_t width, size_t height,
                            unsigned element) {
  return CallOutsideCapture(__func__, [&] {
    if (!pitch || (element != 4 && element != 8 && element != 16)) return CUDA_ERROR_INVALID_VALUE;
    const size_t row = (width + 511) / 512 * 512;
    size_t bytes;
    if (__builtin_mul_overflow(row, height, &bytes)) return CUDA_ERROR_OUT_OF_MEMORY;
    if (CUresult error = AllocateDevice(out, bytes)) return error;
    return Give(pitch, row);
  });
}

CUresult cuMemAllocManaged(CUdeviceptr* out, size_t bytes, unsigned flags) {
  return CallOutsideCapture(__func__, [&] {
    if (!out || bytes == 0 || (flags != CU_MEM_ATTACH_GLOBAL && flags != CU_MEM_ATTACH_HOST)) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    return AddManagedAllocation(
        out, {Kind::kManaged, bytes, CurrentContext(), {GpuOf(CurrentContext())}});
  });
}

// With unified addressing the pointer names its context, so none need be current.
CUresult cuMemFree_v2(CUdeviceptr address) {
  return Call(__func__, [&] {
    if (CUresult error = ForbidInCapture()) return error;
    return FreeDeviceMemory(address);
  });
}

CUresult cuMemGetInfo_v2(size_t* free, size_t* total) {
  return CallInContext(__func__, [&] {
    const int gpu = GpuOf(CurrentContext());
    Give(free, driver().account.FreeBytes(gpu));
    Give(total, driver().account.board().state().gpus[gpu].capacity);
    return CUDA_SUCCESS;
  });
}

CUresult cuMemGetAddressRange_v2(CUdeviceptr* base, size_t* bytes, CUdeviceptr address) {
  return CallInContext(__func__, [&] {
    const auto found = FindRange(driver().allocations, address);
    if (found == driver().allocations.end()) return CUDA_ERROR_NOT_FOUND;
    Give(base, found->first);
    Give(bytes, found->second.bytes);
    return CUDA_SUCCESS;
  });
}

CUresult cuPointerGetAttribute(void* out, CUpointer_attribute attribute, CUdeviceptr address) {
  return Call(__func__, [&] { return DescribePointer(out, attribute, address); });
}

// Unlike the call above, this one succeeds for what it does not know.
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** outs,
                                CUdeviceptr address) {
  return Call(__func__, [&] {
    if (!attributes || !outs) return CUDA_ERROR_INVALID_VALUE;
    for (unsigned i = 0; i < count; ++i) DescribePointer(outs[i], attributes[i], address);
    return CUDA_SUCCESS;
  });
}

CUresult cuMemAlloc(CUdeviceptr_v1*, unsigned) { return Call(__func__, RefuseLegacy); }
CUresult cuMemAllocPitch(CUdeviceptr_v1*, unsigned*, unsigned, unsigned, unsigned) {
  return Call(__func__, RefuseLegacy);
}
CUresult cuMemFree(CUdeviceptr_v1) { return Call(__func__, RefuseLegacy); }
CUresult cuMemGetInfo(unsigned*, unsigned*) { return Call(__func__, RefuseLegacy); }
CUresult cuMemAllocHost(void**, unsigned) { return Call(__func__, RefuseLegacy); }
CUresult cuArrayCreate(CUarray*, const CUDA_ARRAY_DESCRIPTOR_v1*) {
  return Call(__func__, RefuseLegacy);
}
CUresult cuArray3DCreate(CUarray*, const CUDA_ARRAY3D_DESCRIPTOR_v1*) {
  return Call(__func__, RefuseLegacy);
}
