#include "ending/teardown.h"

#include "driver/driver.h"
#include "tracking/tracker.h"

namespace cudaclean::ending {
namespace {

using ledger::Kind;
using Outcome = ledger::Release;
using tracking::Allocation;
using tracking::Context;

class Teardown {
 public:
  explicit Teardown(bool spare_host_memory) : spare_host_memory_(spare_host_memory) {}

  Outcome run() {
    tracker_.phase = tracking::Phase::kReleased;
    free_what_outlives_contexts();
    for (const auto& [handle, context] : tracker_.contexts.all()) {
      if (context.active) end(context);
    }
    return result_;
  }

 private:
  bool check(CUresult result) {
    if (result != CUDA_SUCCESS) result_ = Outcome::kFailed;
    return result == CUDA_SUCCESS;
  }

  bool must_stay(const Allocation& allocation) const {
    const bool host_reads = allocation.kind == Kind::kManaged || allocation.kind == Kind::kPinned ||
                            allocation.kind == Kind::kHostPool ||
                            allocation.kind == Kind::kHostVirtual;
    return spare_host_memory_ && host_reads;
  }

  template <class Visit>
  void for_each_allocation(Visit visit) const {
    for (const auto& space : tracker_.allocations.all()) {
      for (const auto& [address, allocation] : space) visit(allocation);
    }
  }

  void free(const Allocation& allocation) {
    if (must_stay(allocation)) return;
    const uint64_t address = allocation.address;
    switch (tracking::space_of(allocation.kind)) {
      case tracking::Space::kDevicePointer: check(cuda_.cuMemFree_v2(address)); break;
      case tracking::Space::kArray:
        check(cuda_.cuArrayDestroy(reinterpret_cast<CUarray>(address)));
        break;
      case tracking::Space::kMipmap:
        check(cuda_.cuMipmappedArrayDestroy(reinterpret_cast<CUmipmappedArray>(address)));
        break;
      case tracking::Space::kIpc:
        for (uint32_t open = 0; open < allocation.opens; ++open)
          check(cuda_.cuIpcCloseMemHandle(address));
        break;
      default: break;
    }
  }

  void free_what_outlives_contexts() {
    for (const auto& [address, mapping] : tracker_.virtual_memory.mappings()) {
      if (!must_stay(mapping.physical->allocation)) check(cuda_.cuMemUnmap(address, mapping.bytes));
    }
    for (const auto& [handle, entry] : tracker_.virtual_memory.handles()) {
      for (uint32_t left = entry.references; left > 0; --left) check(cuda_.cuMemRelease(handle));
    }
    for_each_allocation([&](const Allocation& allocation) {
      if (!tracking::ends_with_context(allocation.kind) || allocation.context == 0)
        free(allocation);
    });
    for (const auto& [handle, pool] : tracker_.pools) {
      cuda_.cuMemPoolTrimTo(reinterpret_cast<CUmemoryPool>(handle), 0);
    }
    for (const auto& [handle, context] : tracker_.contexts.all()) {
      CUmemoryPool pool = nullptr;
      if (cuda_.cuDeviceGetDefaultMemPool(&pool, context.gpu) == CUDA_SUCCESS) {
        cuda_.cuMemPoolTrimTo(pool, 0);
      }
    }
  }

  void end(const Context& context) {
    const auto is_its = [&](const Allocation& allocation) {
      return allocation.context == context.handle && tracking::ends_with_context(allocation.kind);
    };
    bool has_host_memory = false;
    for_each_allocation([&](const Allocation& allocation) {
      has_host_memory = has_host_memory || (is_its(allocation) && must_stay(allocation));
    });
    if (has_host_memory || !context.ours_to_end) {
      cuda_.cuCtxSetCurrent(reinterpret_cast<CUcontext>(context.handle));
      for_each_allocation([&](const Allocation& allocation) {
        if (is_its(allocation)) free(allocation);
      });
      if (has_host_memory && result_ == Outcome::kDone) result_ = Outcome::kKeptHostMemory;
    } else if (check(context.primary
                         ? cuda_.cuDevicePrimaryCtxReset_v2(context.gpu)
                         : cuda_.cuCtxDestroy_v2(reinterpret_cast<CUcontext>(context.handle)))) {
      tracker_.contexts.released(context);
    }
  }

  const driver::Api& cuda_ = driver::api();
  tracking::Tracker& tracker_ = *tracking::own_tracker();
  bool spare_host_memory_;
  Outcome result_ = Outcome::kDone;
};

}  // namespace

Outcome tear_down(bool spare_host_memory) { return Teardown(spare_host_memory).run(); }

}  // namespace cudaclean::ending
