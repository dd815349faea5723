// Stream-ordered memory. Streams are always idle, so a free takes effect at once.
#include "driver/entry.h"

namespace cudasim {
namespace {

Pool* FindPool(CUmemoryPool handle) {
  Pool* pool = Find(driver().pools, handle);
  return pool && !pool->destroyed ? pool : nullptr;
}

template <typename Body>
CUresult CallOnPool(const char* name, CUmemoryPool handle, Body body) {
  return Call(name, [&] {
    Pool* pool = FindPool(handle);
    return pool ? body(*pool) : CUDA_ERROR_INVALID_VALUE;
  });
}

CUmemoryPool AddPool(const Pool& pool) {
  const auto handle = NewHandle<CUmemoryPool>(pool.gpu);
  driver().pools[handle] = pool;
  return handle;
}

CUmemoryPool DefaultPool(Device& device) {
  if (!device.default_pool) device.default_pool = AddPool({.gpu = device.gpu, .is_default = true});
  return device.default_pool;
}

CUmemoryPool CurrentPool(Device& device) {
  return FindPool(device.current_pool) ? device.current_pool : DefaultPool(device);
}

CUresult Trim(Pool& pool, uint64_t keep) {
  const uint64_t reserved = std::max(pool.used, std::min(pool.reserved, keep));
  if (!pool.on_host) driver().account.Return({pool.gpu, pool.reserved - reserved});
  pool.reserved = reserved;
  return CUDA_SUCCESS;
}

CUresult AllocateFromPool(CUdeviceptr* out, uint64_t bytes, CUmemoryPool handle, CUstream stream) {
  Pool* pool = FindPool(handle);
  if (!out || !pool) return CUDA_ERROR_INVALID_VALUE;
  if (bytes == 0) return Give(out, 0);
  if (bytes > AddressSpace::kLargest) return CUDA_ERROR_OUT_OF_MEMORY;
  bool capturing;
  if (CUresult error = CheckCapture(stream, capturing)) return error;
  if (capturing) return Give(out, AddDeviceAllocation({Kind::kGraph, bytes, nullptr, {pool->gpu}}));
  if (pool->managed)
    return AddManagedAllocation(out, {Kind::kManaged, bytes, nullptr, {pool->gpu}, handle});
  const uint64_t reserved = std::max(pool->reserved, pool->used + bytes);
  if (!pool->on_host) {
    if (CUresult error = driver().account.Take({pool->gpu, reserved - pool->reserved}))
      return error;
  }
  pool->reserved = reserved;
  pool->used += bytes;
  pool->reserved_high = std::max(pool->reserved_high, pool->reserved);
  pool->used_high = std::max(pool->used_high, pool->used);
  return Give(out, AddDeviceAllocation({Kind::kPooled, bytes, nullptr, {pool->gpu}, handle}));
}

CUresult AllocateOnStream(CUdeviceptr* out, uint64_t bytes, CUstream stream) {
  Device& device = *FindDevice(OrdinalOf(GpuOf(ContextOf(stream))));
  return AllocateFromPool(out, bytes, CurrentPool(device), stream);
}

CUresult FreeOnStream(CUdeviceptr address, CUstream stream) {
  bool capturing;
  if (CUresult error = CheckCapture(stream, capturing)) return error;
  const Allocation* allocation = Find(driver().allocations, address);
  if (capturing && allocation && allocation->kind != Kind::kGraph) return CUDA_ERROR_INVALID_VALUE;
  return FreeDeviceMemory(address);
}

uint64_t* PoolCounter(Pool& pool, CUmemPool_attribute attribute) {
  switch (attribute) {
    case CU_MEMPOOL_ATTR_RELEASE_THRESHOLD: return &pool.threshold;
    case CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT: return &pool.reserved;
    case CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH: return &pool.reserved_high;
    case CU_MEMPOOL_ATTR_USED_MEM_CURRENT: return &pool.used;
    case CU_MEMPOOL_ATTR_USED_MEM_HIGH: return &pool.used_high;
    default: return nullptr;
  }
}

}  // namespace

void ReturnToPool(CUmemoryPool handle, uint64_t bytes) {
  Pool& pool = driver().pools.at(handle);
  pool.used -= bytes;
  Trim(pool, pool.destroyed ? 0 : pool.threshold);
}

}  // namespace cudasim

using namespace cudasim;

CUDASIM_STREAM_FUNCTION(cuMemAllocAsync, (CUdeviceptr * out, size_t bytes, CUstream stream),
                        AllocateOnStream(out, bytes, stream))
CUDASIM_STREAM_FUNCTION(cuMemAllocFromPoolAsync,
                        (CUdeviceptr * out, size_t bytes, CUmemoryPool pool, CUstream stream),
                        AllocateFromPool(out, bytes, pool, stream))
CUDASIM_STREAM_FUNCTION(cuMemFreeAsync, (CUdeviceptr address, CUstream stream),
                        FreeOnStream(address, stream))

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool* out, CUdevice ordinal) {
  return CallOnDevice(__func__, ordinal,
                      [&](Device& device) { return Give(out, DefaultPool(device)); });
}

CUresult cuDeviceGetMemPool(CUmemoryPool* out, CUdevice ordinal) {
  return CallOnDevice(__func__, ordinal,
                      [&](Device& device) { return Give(out, CurrentPool(device)); });
}

CUresult cuDeviceSetMemPool(CUdevice ordinal, CUmemoryPool handle) {
  return CallOnDevice(__func__, ordinal, [&](Device& device) {
    const Pool* pool = FindPool(handle);
    if (!pool || pool->on_host || pool->managed || pool->gpu != device.gpu)
      return CUDA_ERROR_INVALID_VALUE;
    return Give(&device.current_pool, handle);
  });
}

CUresult cuMemPoolCreate(CUmemoryPool* out, const CUmemPoolProps* properties) {
  return Call(__func__, [&] {
    if (!out || !properties) return CUDA_ERROR_INVALID_VALUE;
    const bool managed = properties->allocType == CU_MEM_ALLOCATION_TYPE_MANAGED;
    if (!managed && properties->location.type == CU_MEM_LOCATION_TYPE_NONE)
      return CUDA_ERROR_INVALID_VALUE;
    const bool on_host = properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE;
    const int gpu = GpuOf(on_host ? 0 : properties->location.id);
    if (gpu == kNoGpu) return CUDA_ERROR_INVALID_VALUE;
    return Give(out, AddPool({.gpu = gpu, .on_host = on_host && !managed, .managed = managed}));
  });
}

// Memory that is still in use stays until it is freed.
CUresult cuMemPoolDestroy(CUmemoryPool handle) {
  return CallOnPool(__func__, handle, [](Pool& pool) {
    if (pool.is_default) return CUDA_ERROR_INVALID_VALUE;
    pool.destroyed = true;
    return Trim(pool, 0);
  });
}

CUresult cuMemPoolTrimTo(CUmemoryPool handle, size_t keep) {
  return CallOnPool(__func__, handle, [&](Pool& pool) { return Trim(pool, keep); });
}

CUresult cuMemPoolGetAttribute(CUmemoryPool handle, CUmemPool_attribute attribute, void* out) {
  return CallOnPool(__func__, handle, [&](Pool& pool) {
    const uint64_t* counter = PoolCounter(pool, attribute);
    return counter ? Give(static_cast<uint64_t*>(out), *counter) : Give(static_cast<int*>(out), 1);
  });
}

CUresult cuMemPoolSetAttribute(CUmemoryPool handle, CUmemPool_attribute attribute, void* value) {
  return CallOnPool(__func__, handle, [&](Pool& pool) {
    const uint64_t* counter = PoolCounter(pool, attribute);
    if (!value || counter == &pool.used || counter == &pool.reserved)
      return CUDA_ERROR_INVALID_VALUE;
    if (counter == &pool.threshold) pool.threshold = *static_cast<uint64_t*>(value);
    if (counter == &pool.used_high) pool.used_high = pool.used;
    if (counter == &pool.reserved_high) pool.reserved_high = pool.reserved;
    return CUDA_SUCCESS;
  });
}

CUresult cuMemPoolSetAccess(CUmemoryPool handle, const CUmemAccessDesc*, size_t) {
  return CallOnPool(__func__, handle, [](Pool&) { return CUDA_SUCCESS; });
}

CUresult cuMemPoolGetAccess(CUmemAccess_flags* out, CUmemoryPool handle, CUmemLocation* location) {
  return CallOnPool(__func__, handle, [&](Pool& pool) {
    if (!location) return CUDA_ERROR_INVALID_VALUE;
    return Give(out, GpuOf(location->id) == pool.gpu ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE
                                                     : CU_MEM_ACCESS_FLAGS_PROT_NONE);
  });
}
