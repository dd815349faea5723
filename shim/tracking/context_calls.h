// What the calls that make and end contexts mean.
#pragma once

#include "tracking/placement.h"

namespace cudaclean::tracking {

void context_created(CUcontext context, CUdevice device) noexcept;
void context_attached(CUcontext context) noexcept;

// Taken before a call that may end a context: whatever we learn of later is not its victim.
uint64_t serial_now() noexcept;
void context_destroyed(CUcontext context, uint64_t serial) noexcept;
void context_detached(CUcontext context, uint64_t serial) noexcept;

// Held across a call on a primary context, so that the count we keep moves in the driver's order.
std::mutex& primary_mutex(CUdevice device);
void primary_retained(CUcontext context, CUdevice device) noexcept;
void primary_released(CUdevice device, uint64_t serial) noexcept;
void primary_reset(CUdevice device, uint64_t serial) noexcept;

// These two run under primary_mutex() too.
void green_created(CUgreenCtx green, CUdevice device) noexcept;
void green_destroyed(CUgreenCtx green, CUdevice device, uint64_t serial) noexcept;
std::optional<CUdevice> device_of(CUgreenCtx green) noexcept;

}  // namespace cudaclean::tracking
