// Which context and GPU a call concerns. These ask the driver, so no lock may be held.
#pragma once

#include "driver/cuda_api.h"
#include "tracking/tracker.h"

namespace cudaclean::tracking {

inline uint64_t number_of(const void* handle) { return reinterpret_cast<uintptr_t>(handle); }
inline uint64_t number_of(uint64_t address) { return address; }

inline uint8_t gpu_index(int ordinal) {
  return static_cast<unsigned>(ordinal) < ledger::kMaxGpus ? static_cast<uint8_t>(ordinal)
                                                           : ledger::kNoGpu;
}

// The null stream means another stream in the _ptsz forms.
inline CUstream resolved_stream(CUstream stream, bool per_thread) {
  if (stream != nullptr) return stream;
  return per_thread ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
}

void describe_gpus(ledger::Header& header);

uint64_t current_context();
CUcontext active_primary(CUdevice device);  // null if it is not active
uint64_t context_of(CUstream stream);
bool is_capturing(CUstream stream);
Pool pool_at(const CUmemLocation& location, CUmemAllocationType type);

// While one lives and is true, this thread's queries cannot invalidate any stream capture.
class RelaxedCapture : Pinned {
 public:
  RelaxedCapture();
  ~RelaxedCapture();
  explicit operator bool() const { return relaxed_; }

 private:
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
  bool relaxed_;
};

// Enters a context that was made where we could not see it.
void adopt_context(uint64_t handle, const Origin& origin);

}  // namespace cudaclean::tracking
