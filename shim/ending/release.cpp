// Runs while the program's threads are held. They are held outside our wrappers, so the tracker
// is read here without its lock.
#include "ending/release.h"

#include <algorithm>

#include "driver/driver.h"
#include "ending/faults.h"
#include "ending/hold.h"
#include "ending/warden.h"
#include "event.h"
#include "support/log.h"
#include "support/settings.h"
#include "tracking/tracker.h"

namespace cudaclean::ending {
namespace {

using ledger::Kind;
using ledger::Release;
using tracking::Allocation;
using tracking::Context;

class Teardown {
 public:
  Teardown(tracking::Tracker& tracker, Afterwards afterwards)
      : tracker_(tracker), spare_host_memory_(afterwards == Afterwards::kProgramRunsOn) {}

  Release run() {
    CUcontext current = nullptr;
    if (cuda_.cuCtxGetCurrent(&current) == CUDA_ERROR_DEINITIALIZED) return Release::kDriverGone;
    tracker_.phase = tracking::Phase::kReleased;
    free_what_outlives_contexts();
    for (const auto& [handle, context] : tracker_.contexts.all()) {
      if (context.active) end(context);
    }
    return result_;
  }

 private:
  bool check(CUresult result) {
    if (result != CUDA_SUCCESS) result_ = Release::kFailed;
    return result == CUDA_SUCCESS;
  }

  // Exit handlers that run after us may still read it.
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

  void use(uint64_t context) const { cuda_.cuCtxSetCurrent(reinterpret_cast<CUcontext>(context)); }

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
    // Nothing may be unmapped under a running kernel. Any context will do for what follows.
    for (const auto& [handle, context] : tracker_.contexts.all()) {
      if (!context.active) continue;
      use(handle);
      cuda_.cuCtxSynchronize();
    }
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
      use(context.handle);
      for_each_allocation([&](const Allocation& allocation) {
        if (is_its(allocation)) free(allocation);
      });
      if (has_host_memory && result_ == Release::kDone) result_ = Release::kKeptHostMemory;
    } else if (check(context.primary
                         ? cuda_.cuDevicePrimaryCtxReset_v2(context.gpu)
                         : cuda_.cuCtxDestroy_v2(reinterpret_cast<CUcontext>(context.handle)))) {
      tracker_.contexts.released(context);
    }
  }

  const driver::Api& cuda_ = driver::api();
  tracking::Tracker& tracker_;
  bool spare_host_memory_;
  Release result_ = Release::kDone;
};

bool holds_anything() {
  const tracking::Locked tracker;
  return !tracker->pools.empty() ||
         std::ranges::any_of(tracker->writer.header().totals,
                             [](const ledger::Total& total) { return total.live_count > 0; }) ||
         std::ranges::any_of(tracker->contexts.all(),
                             [](const auto& entry) { return entry.second.active; });
}

// Static, as the thread may outlive the call that started it.
Afterwards requested;
std::atomic<Release> outcome{Release::kTimedOut};
Event finished;

void* release_thread(void* /*unused*/) {
  const InsideHook inside;
  if (requested == Afterwards::kProgramRunsOn && !tracking::is_exact()) {
    outcome = Release::kNotTried;  // later exit handlers may read host memory that we have missed
  } else if (!holds_anything()) {
    outcome = Release::kDone;
  } else if (!hold_program_threads(Deadline(settings().release_deadline / 4))) {
    outcome = Release::kThreadsBusy;
  } else {
    stop_crashing_threads(true);
    if (!survives([] { outcome = Teardown(*tracking::own_tracker(), requested).run(); })) {
      outcome = Release::kFaulted;
    }
  }
  finished.set();
  Event().wait();  // a thread's end would run the driver's thread destructors
  return nullptr;
}

}  // namespace

Release release(Afterwards afterwards) {
  ledger::Ending& ending = tracking::own_header()->ending;
  ledger::publish(ending.release, Release::kStarted);
  requested = afterwards;
  catch_faults();
  if (start_own_thread(release_thread)) {
    finished.wait(settings().release_deadline);
  } else {
    outcome = Release::kFailed;
  }
  const Release result = outcome;
  ledger::publish(ending.release, result);
  log::debug("release ended with result %u", static_cast<unsigned>(result));
  return result;
}

}  // namespace cudaclean::ending
