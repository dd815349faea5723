// What the calls that make and end contexts mean. No lock orders them: the driver may call the
// loader, whose lock a thread that wants the same context may hold. Serials order them instead.
#pragma once

#include "tracking/placement.h"

namespace cudaclean::tracking {

void context_created(CUcontext context, CUdevice device);
void context_attached(CUcontext context);
void primary_retained(CUcontext context, CUdevice device);
void primary_released(CUdevice device);
void green_created(CUgreenCtx green, CUdevice device);

// Taken before a call that may end a context: whatever we learn of later is not its victim.
uint64_t serial_now() noexcept;
void context_destroyed(CUcontext context, uint64_t serial);
void context_detached(CUcontext context, uint64_t serial);
void primary_reset(CUdevice device, uint64_t serial);

}  // namespace cudaclean::tracking
