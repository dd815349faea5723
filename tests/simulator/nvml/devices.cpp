// The GPUs, their memory and their health. NVML ignores CUDA_VISIBLE_DEVICES.
#include <algorithm>
#include <cstdio>

#include "nvml/session.h"

namespace cudasim {
namespace {

constexpr uint64_t kBar1Bytes = 256 << 20;

// What a healthy GPU may answer when it is asked for its memory.
nvmlReturn_t MemoryRefusal() {
  if (HasQuirk("mig-container")) return NVML_ERROR_NO_PERMISSION;
  return HasQuirk("host-memory") ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
}

nvmlReturn_t GetCount(const char* name, unsigned* out) {
  return Call(name, kNoGpu, [&] { return Give(out, session().board.state().gpu_count); });
}

nvmlReturn_t GetHandle(const char* name, unsigned index, nvmlDevice_t* out) {
  return CallOnDevice(name, HandleOf(index),
                      [&](const Gpu&) { return Give(out, HandleOf(index)); });
}

template <typename Memory>
nvmlReturn_t GetMemory(nvmlDevice_t device, const Gpu& gpu, Memory* out) {
  if (!out) return NVML_ERROR_INVALID_ARGUMENT;
  if (const nvmlReturn_t refusal = MemoryRefusal()) return refusal;
  session().board.Sweep(session().control.get());
  out->total = gpu.capacity;
  out->used = std::min(gpu.capacity, session().board.Used(GpuOf(device)));
  out->free = out->total - out->used;
  return NVML_SUCCESS;
}

}  // namespace
}  // namespace cudasim

using namespace cudasim;

nvmlReturn_t nvmlDeviceGetCount(unsigned* out) { return GetCount(__func__, out); }
nvmlReturn_t nvmlDeviceGetCount_v2(unsigned* out) { return GetCount(__func__, out); }
nvmlReturn_t nvmlDeviceGetHandleByIndex(unsigned index, nvmlDevice_t* out) {
  return GetHandle(__func__, index, out);
}
nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t* out) {
  return GetHandle(__func__, index, out);
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char* uuid, nvmlDevice_t* out) {
  return Call(__func__, kNoGpu, [&] {
    if (!uuid) return NVML_ERROR_INVALID_ARGUMENT;
    for (int gpu = 0; gpu < session().board.state().gpu_count; ++gpu) {
      if (session().board.Uuid(gpu) == uuid) return Give(out, HandleOf(gpu));
    }
    return NVML_ERROR_NOT_FOUND;
  });
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char* id, nvmlDevice_t* out) {
  return Call(__func__, kNoGpu, [&] {
    unsigned bus;
    if (!id || std::sscanf(id, "%*x:%x", &bus) != 1) return NVML_ERROR_INVALID_ARGUMENT;
    if (bus - 1 >= unsigned(session().board.state().gpu_count)) return NVML_ERROR_NOT_FOUND;
    return Give(out, HandleOf(bus - 1));
  });
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char* out, unsigned length) {
  return CallOnDevice(__func__, device,
                      [&](const Gpu&) { return GiveText(out, length, "Simulated GPU"); });
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char* out, unsigned length) {
  return CallOnDevice(__func__, device, [&](const Gpu&) {
    return GiveText(out, length, session().board.Uuid(GpuOf(device)));
  });
}

nvmlReturn_t nvmlDeviceGetIndex(nvmlDevice_t device, unsigned* out) {
  return CallOnDevice(__func__, device, [&](const Gpu&) { return Give(out, GpuOf(device)); });
}

nvmlReturn_t nvmlDeviceGetMinorNumber(nvmlDevice_t device, unsigned* out) {
  return CallOnDevice(__func__, device, [&](const Gpu&) { return Give(out, GpuOf(device)); });
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t* out) {
  return CallOnDevice(__func__, device,
                      [&](const Gpu& gpu) { return GetMemory(device, gpu, out); });
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t* out) {
  return CallOnDevice(__func__, device, [&](const Gpu& gpu) {
    if (!out) return NVML_ERROR_INVALID_ARGUMENT;
    if (out->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    if (const nvmlReturn_t error = GetMemory(device, gpu, out)) return error;
    out->reserved = HasQuirk("reserved-in-used") ? 64 << 20 : 0;
    out->total += out->reserved;
    out->used += out->reserved;
    return NVML_SUCCESS;
  });
}

nvmlReturn_t nvmlDeviceGetBAR1MemoryInfo(nvmlDevice_t device, nvmlBAR1Memory_t* out) {
  return CallOnDevice(__func__, device, [&](const Gpu& gpu) {
    if (const nvmlReturn_t refusal = MemoryRefusal()) return refusal;
    const uint64_t used = gpu.bar1_full ? kBar1Bytes : 2 << 20;
    return Give(out, {kBar1Bytes, kBar1Bytes - used, used});
  });
}

nvmlReturn_t nvmlDeviceGetComputeMode(nvmlDevice_t device, nvmlComputeMode_t* out) {
  return CallOnDevice(__func__, device, [&](const Gpu& gpu) {
    return Give(out, nvmlComputeMode_t(gpu.compute_mode.load()));
  });
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned* current, unsigned* pending) {
  return CallOnDevice(__func__, device, [&](const Gpu&) {
    if (!current || !pending) return NVML_ERROR_INVALID_ARGUMENT;
    *current = *pending =
        HasQuirk("mig-container") ? NVML_DEVICE_MIG_ENABLE : NVML_DEVICE_MIG_DISABLE;
    return NVML_SUCCESS;
  });
}

nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t device, unsigned* correctable,
                                       unsigned* uncorrectable, unsigned* pending,
                                       unsigned* failed) {
  return CallOnDevice(__func__, device, [&](const Gpu& gpu) {
    if (!correctable || !uncorrectable || !pending || !failed) return NVML_ERROR_INVALID_ARGUMENT;
    if (gpu.health == Health::kNeedsReset) return NVML_ERROR_RESET_REQUIRED;
    *correctable = *failed = 0;
    *uncorrectable = *pending = gpu.health == Health::kRemapPending;
    return NVML_SUCCESS;
  });
}

// PyTorch refuses to start its driver interface unless these two exist.
nvmlReturn_t nvmlDeviceGetNvLinkRemoteDeviceType(nvmlDevice_t, unsigned,
                                                 nvmlIntNvLinkDeviceType_t*) {
  return NVML_ERROR_NOT_SUPPORTED;
}
nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo_v2(nvmlDevice_t, unsigned, nvmlPciInfo_t*) {
  return NVML_ERROR_NOT_SUPPORTED;
}
