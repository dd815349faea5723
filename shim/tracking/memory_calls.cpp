#include "tracking/memory_calls.h"

#include "driver/driver.h"

namespace cudaclean::tracking {
namespace {

bool is_virtual(Kind kind) {
  return kind == Kind::kVirtual || kind == Kind::kHostVirtual || kind == Kind::kImportedVirtual;
}

// Fills in the GPU and, for a pool, the kind. False if the context is new to us.
bool place(const Locked& tracker, const Request& request, Allocation& allocation) {
  if (request.pool != nullptr) {
    const auto pool = tracker->pools.find(number_of(request.pool));
    if (pool != tracker->pools.end()) {
      allocation.kind = pool->second.kind;
      allocation.gpu = pool->second.gpu;
    }
  }
  if (allocation.context == 0) return true;
  Context* context = tracker->contexts.find(allocation.context);
  if (context == nullptr) return false;
  if (allocation.gpu == ledger::kNoGpu) allocation.gpu = context->gpu;
  return true;
}

void enter(const Locked& tracker, const Allocation& allocation) {
  const uint64_t now = allocation.origin.time_ns;
  if (is_virtual(allocation.kind)) return tracker->virtual_memory.add(allocation, now);
  Context* context = tracker->contexts.find(allocation.context);
  if (context != nullptr && !context->active) tracker->contexts.revive(*context, allocation.origin);
  tracker->allocations.add(allocation, now);
}

}  // namespace

void record(const Request& request) noexcept {
  quietly([&] {
    const bool ordered = request.stream != nullptr;
    if (request.address == 0 && !is_virtual(request.kind)) return;  // an allocation of no bytes
    if (ordered && is_capturing(request.stream)) return;  // only a node of a graph, so far
    Allocation allocation{.address = request.address,
                          .bytes = request.bytes,
                          .kind = request.kind,
                          .gpu = request.gpu,
                          .origin = capture_origin(),
                          .share = request.share};
    if (!is_virtual(request.kind)) {
      allocation.context = ordered ? context_of(request.stream) : current_context();
    }
    if (const Locked tracker; place(tracker, request, allocation))
      return enter(tracker, allocation);
    adopt_context(allocation.context, allocation.origin);
    const Locked tracker;
    place(tracker, request, allocation);
    enter(tracker, allocation);
  });
}

uint64_t share_id(const CUipcMemHandle& handle) {
  uint64_t hash = 0xcbf29ce484222325;  // FNV-1a: the same in every process and release
  for (const char byte : handle.reserved)
    hash = (hash ^ static_cast<uint8_t>(byte)) * 0x100000001b3;
  return hash;
}

uint64_t mapped_bytes(CUdeviceptr address) {
  CUdeviceptr base = 0;
  size_t bytes = 0;
  quietly([&] { driver::api().cuMemGetAddressRange_v2(&base, &bytes, address); });
  return bytes;
}

Request virtual_request(const CUmemAllocationProp* properties, uint64_t bytes) {
  if (properties == nullptr || properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE) {
    return {.kind = Kind::kHostVirtual, .bytes = bytes};
  }
  return {.kind = Kind::kVirtual, .bytes = bytes, .gpu = gpu_index(properties->location.id)};
}

Request imported_virtual_request(CUmemGenericAllocationHandle handle) {
  CUmemAllocationProp properties{};
  quietly([&] { driver::api().cuMemGetAllocationPropertiesFromHandle(&properties, handle); });
  return {.kind = Kind::kImportedVirtual,
          .address = handle,
          .gpu = virtual_request(&properties, 0).gpu};
}

}  // namespace cudaclean::tracking
