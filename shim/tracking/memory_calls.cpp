#include "tracking/memory_calls.h"

#include "driver/driver.h"

namespace cudaclean::tracking {
namespace {

bool is_virtual(Kind kind) {
  return kind == Kind::kVirtual || kind == Kind::kHostVirtual || kind == Kind::kImportedVirtual;
}

[[gnu::cold]] Context* primary_behind(const Locked& tracker, uint64_t context) {
  for (const auto& [handle, green] : tracker->greens) {
    if (green.as_context == context) return tracker->contexts.primary_of(gpu_index(green.device));
  }
  return nullptr;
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
  if (context == nullptr) [[unlikely]] {
    context = primary_behind(tracker, allocation.context);
    if (context == nullptr) return false;
    allocation.context = context->handle;
  }
  if (allocation.gpu == ledger::kNoGpu) allocation.gpu = context->gpu;
  // Other managed memory ends with its context; a pool's has none.
  if (request.pool != nullptr && allocation.kind == Kind::kManaged) allocation.context = 0;
  return true;
}

void enter(const Locked& tracker, const Allocation& allocation, Claim* claim) {
  if (claim != nullptr) claim->end(tracker);
  const uint64_t now = allocation.origin.time_ns;
  if (is_virtual(allocation.kind)) return tracker->virtual_memory.add(allocation, now);
  Context* context = tracker->contexts.find(allocation.context);
  if (context != nullptr && !context->active) tracker->contexts.revive(*context, allocation.origin);
  tracker->allocations.add(allocation, now);
}

}  // namespace

void record(const Request& request, Claim* claim) noexcept {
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
      return enter(tracker, allocation, claim);
    adopt_context(allocation.context, allocation.origin);
    const Locked tracker;
    place(tracker, request, allocation);
    enter(tracker, allocation, claim);
  });
  if (request.kind == Kind::kPinned) own_tracker()->occasions.pinned_memory_made.load()();
}

Pool destination_of(const Request& request) noexcept {
  Allocation allocation{.kind = request.kind, .gpu = request.gpu};
  quietly([&] {
    if (is_virtual(request.kind)) return;
    allocation.context = request.stream != nullptr ? context_of(request.stream) : current_context();
    if (place(Locked(), request, allocation)) return;
    adopt_context(allocation.context, capture_origin());
    place(Locked(), request, allocation);
  });
  const bool on_device = account_of(allocation.kind) == ledger::Account::kDevice;
  return {allocation.kind, on_device ? allocation.gpu : ledger::kNoGpu};
}

uint8_t limited_gpu(const Request& request) noexcept {
  const KeepErrno keep_errno;
  if (request.stream != nullptr && is_capturing(request.stream)) return ledger::kNoGpu;
  return destination_of(request).gpu;
}

void take_back(const Request& request) noexcept {
  const KeepErrno keep_errno;
  const driver::Api& cuda = driver::api();
  const uint64_t address = request.address;
  switch (request.kind) {
    case Kind::kStreamOrdered: cuda.cuMemFreeAsync(address, request.stream); break;
    case Kind::kVirtual: cuda.cuMemRelease(address); break;
    case Kind::kArray: cuda.cuArrayDestroy(reinterpret_cast<CUarray>(address)); break;
    case Kind::kMipmappedArray:
      cuda.cuMipmappedArrayDestroy(reinterpret_cast<CUmipmappedArray>(address));
      break;
    default: cuda.cuMemFree_v2(address);
  }
}

void note_failure(const Request& request, ledger::Refusal refusal) noexcept {
  const auto [kind, gpu] = destination_of(request);
  if (gpu != ledger::kNoGpu) out_of_memory(refusal, kind, gpu, request.bytes);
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
