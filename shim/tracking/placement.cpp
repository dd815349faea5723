#include "tracking/placement.h"

#include <algorithm>

#include "driver/driver.h"

namespace cudaclean::tracking {

CUcontext active_primary(CUdevice device) {
  const driver::Api& cuda = driver::api();
  unsigned flags = 0;
  int active = 0;
  CUcontext primary = nullptr;
  // Retaining an active primary context, and releasing it again, changes nothing.
  if (cuda.cuDevicePrimaryCtxGetState(device, &flags, &active) != CUDA_SUCCESS || active == 0 ||
      cuda.cuDevicePrimaryCtxRetain(&primary, device) != CUDA_SUCCESS) {
    return nullptr;
  }
  cuda.cuDevicePrimaryCtxRelease_v2(device);
  return primary;
}

void describe_gpus(ledger::Header& header) {
  const driver::Api& cuda = driver::api();
  int count = 0;
  cuda.cuDeviceGetCount(&count);
  header.gpu_count = std::min(static_cast<uint32_t>(count), ledger::kMaxGpus);
  for (CUdevice device = 0; device < static_cast<int>(header.gpu_count); ++device) {
    ledger::Gpu& gpu = header.gpus[device];
    CUuuid uuid{};
    cuda.cuDeviceGetUuid_v2(&uuid, device);
    std::memcpy(gpu.uuid, uuid.bytes, sizeof gpu.uuid);
    cuda.cuDeviceGetName(gpu.name, sizeof gpu.name - 1, device);
    size_t total = 0;
    cuda.cuDeviceTotalMem_v2(&total, device);
    gpu.total_bytes = total;
  }
}

RelaxedCapture::RelaxedCapture()
    : relaxed_(driver::api().cuThreadExchangeStreamCaptureMode(&mode_) == CUDA_SUCCESS) {}

RelaxedCapture::~RelaxedCapture() {
  if (relaxed_) driver::api().cuThreadExchangeStreamCaptureMode(&mode_);
}

uint64_t current_context() {
  CUcontext context = nullptr;
  return driver::api().cuCtxGetCurrent(&context) == CUDA_SUCCESS ? number_of(context) : 0;
}

uint64_t context_of(CUstream stream) {
  CUcontext context = nullptr;
  const bool is_default = stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
  if (is_default || driver::api().cuStreamGetCtx(stream, &context) != CUDA_SUCCESS) {
    return current_context();
  }
  return number_of(context);
}

bool is_capturing(CUstream stream) {
  if (stream == CU_STREAM_LEGACY) return false;  // it cannot capture, and asking may be an error
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  return driver::api().cuStreamIsCapturing(stream, &status) == CUDA_SUCCESS &&
         status != CU_STREAM_CAPTURE_STATUS_NONE;
}

Pool pool_at(const CUmemLocation& location, CUmemAllocationType type) {
  const bool on_device = location.type == CU_MEM_LOCATION_TYPE_DEVICE;
  const uint8_t gpu = on_device ? gpu_index(location.id) : ledger::kNoGpu;
  if (type == CU_MEM_ALLOCATION_TYPE_MANAGED) return {Kind::kManaged, gpu};
  return {on_device ? Kind::kStreamOrdered : Kind::kHostPool, gpu};
}

void adopt_context(uint64_t handle, const Origin& origin) {
  const driver::Api& cuda = driver::api();
  auto* context = reinterpret_cast<CUcontext>(handle);
  const bool pushed = current_context() != handle;
  if (pushed && cuda.cuCtxPushCurrent_v2(context) != CUDA_SUCCESS) return;
  CUdevice device = -1;
  cuda.cuCtxGetDevice(&device);
  if (CUcontext popped = nullptr; pushed) cuda.cuCtxPopCurrent_v2(&popped);
  const bool primary = active_primary(device) == context;

  const Locked tracker;
  if (tracker->contexts.find(handle) != nullptr) return;
  if (primary) {
    tracker->contexts.primary_retained(handle, gpu_index(device), origin);
  } else {
    tracker->contexts.created(
        {.handle = handle, .gpu = gpu_index(device), .ours_to_end = false, .origin = origin});
  }
}

}  // namespace cudaclean::tracking
