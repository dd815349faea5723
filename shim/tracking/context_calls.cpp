#include "tracking/context_calls.h"

#include "clock.h"
#include "driver/driver.h"
#include "support/log.h"

namespace cudaclean::tracking {

void context_created(CUcontext context, CUdevice device) noexcept {
  log::debug("context %p made on GPU %d", static_cast<void*>(context), device);
  quietly([&] {
    const Origin origin = capture_origin();
    Locked()->contexts.created(
        {.handle = number_of(context), .gpu = gpu_index(device), .origin = origin});
  });
}

void context_attached(CUcontext context) noexcept {
  const Locked tracker;
  if (Context* known = tracker->contexts.find(number_of(context))) {
    tracker->contexts.add_references(*known, 1);
  }
}

uint64_t serial_now() noexcept { return Locked()->books.next_serial(); }

void context_destroyed(CUcontext context, uint64_t serial) noexcept {
  quietly([&] { Locked()->contexts.ended(number_of(context), serial, now_ns()); });
}

void context_detached(CUcontext context, uint64_t serial) noexcept {
  quietly([&] {
    const Locked tracker;
    Context* known = tracker->contexts.find(number_of(context));
    if (known != nullptr && known->serial < serial &&
        tracker->contexts.add_references(*known, -1) == 0) {
      tracker->contexts.ended(known->handle, serial, now_ns());
    }
  });
}

std::mutex& primary_mutex(CUdevice device) {
  static std::mutex mutexes[ledger::kMaxGpus];
  return mutexes[static_cast<unsigned>(device) % ledger::kMaxGpus];
}

void primary_retained(CUcontext context, CUdevice device) noexcept {
  quietly([&] {
    const Origin origin = capture_origin();
    Locked()->contexts.primary_retained(number_of(context), gpu_index(device), origin);
  });
}

void primary_released(CUdevice device, uint64_t serial) noexcept {
  quietly([&] {
    // The driver knows best: the runtime may hold references that never passed through us.
    unsigned flags = 0;
    int active = 0;
    const bool told =
        driver::api().cuDevicePrimaryCtxGetState(device, &flags, &active) == CUDA_SUCCESS;
    const Locked tracker;
    Context* context = tracker->contexts.primary_of(gpu_index(device));
    if (context == nullptr) return;
    const uint32_t references = tracker->contexts.add_references(*context, -1);
    if (told ? active == 0 : references == 0) {
      tracker->contexts.ended(context->handle, serial, now_ns());
    }
  });
}

void primary_reset(CUdevice device, uint64_t serial) noexcept {
  quietly([&] {
    const Locked tracker;
    if (const Context* context = tracker->contexts.primary_of(gpu_index(device))) {
      tracker->contexts.ended(context->handle, serial, now_ns());
    }
  });
}

void green_created(CUgreenCtx green, CUdevice device) noexcept {
  quietly([&] {
    CUcontext primary = active_primary(device);
    if (primary == nullptr) return;
    CUcontext converted = nullptr;
    driver::api().cuCtxFromGreenCtx(&converted, green);
    primary_retained(primary, device);
    Locked()->greens[number_of(green)] = {number_of(converted), device};
  });
}

void green_destroyed(CUgreenCtx green, CUdevice device, uint64_t serial) noexcept {
  {
    const Locked tracker;
    // The handle may already be that of a new green context, on another device.
    const auto found = tracker->greens.find(number_of(green));
    if (found != tracker->greens.end() && found->second.device == device)
      tracker->greens.erase(found);
  }
  primary_released(device, serial);
}

std::optional<CUdevice> device_of(CUgreenCtx green) noexcept {
  const Locked tracker;
  const auto found = tracker->greens.find(number_of(green));
  if (found == tracker->greens.end()) return std::nullopt;
  return found->second.device;
}

}  // namespace cudaclean::tracking
