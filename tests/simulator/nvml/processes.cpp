// Who uses a GPU, with the blind spots that CUDASIM_NVML asks for.
#include <cerrno>
#include <csignal>
#include <cstring>

#include "common/settings.h"
#include "nvml/session.h"

namespace cudasim {
namespace {

struct Quirks {
  bool no_process_memory = false;
  bool hide_dead = false;
  unsigned pid_offset = 0;
  size_t entry_bytes = 0;
};

Quirks ReadQuirks() {
  Quirks quirks;
  for (const std::string& word : ListSetting("CUDASIM_NVML")) {
    if (word == "no-process-memory") quirks.no_process_memory = true;
    if (word == "hide-dead") quirks.hide_dead = true;
    if (word.starts_with("pid-offset:"))
      quirks.pid_offset = Number(word.substr(word.find(':') + 1));
    if (word.starts_with("entry-bytes:"))
      quirks.entry_bytes = Number(word.substr(word.find(':') + 1));
  }
  return quirks;
}

template <typename Info>
nvmlReturn_t ListCompute(const char* name, nvmlDevice_t device, unsigned* count, Info* out) {
  return CallOnDevice(name, device, [&](const Gpu&) {
    if (!count) return NVML_ERROR_INVALID_ARGUMENT;
    if (HasQuirk("mig-container")) return NVML_ERROR_NO_PERMISSION;
    const Quirks quirks = ReadQuirks();
    session().board.Sweep(session().control.get());
    std::map<int, uint64_t> used = session().board.UsedByPid(GpuOf(device));
    if (quirks.hide_dead) {
      std::erase_if(used, [](const auto& entry) { return kill(entry.first, 0) && errno == ESRCH; });
    }
    if (std::exchange(*count, used.size()) < used.size()) return NVML_ERROR_INSUFFICIENT_SIZE;
    if (!out && !used.empty()) return NVML_ERROR_INVALID_ARGUMENT;
    const size_t entry_bytes = quirks.entry_bytes ? quirks.entry_bytes : sizeof(Info);
    auto* next = reinterpret_cast<char*>(out);
    for (const auto& [pid, bytes] : used) {
      Info info = {};
      info.pid = pid + quirks.pid_offset;
      info.usedGpuMemory = quirks.no_process_memory ? uint64_t(NVML_VALUE_NOT_AVAILABLE) : bytes;
      if constexpr (requires { info.gpuInstanceId; })
        info.gpuInstanceId = info.computeInstanceId = ~0u;
      std::memset(next, 0, entry_bytes);
      std::memcpy(next, &info, std::min(entry_bytes, sizeof info));
      next += entry_bytes;
    }
    return NVML_SUCCESS;
  });
}

nvmlReturn_t ListNobody(const char* name, nvmlDevice_t device, unsigned* count, void*) {
  return CallOnDevice(name, device, [&](const Gpu&) { return Give(count, 0); });
}

}  // namespace
}  // namespace cudasim

#define CUDASIM_LIST_VERSION(name, Info, list)                         \
  nvmlReturn_t name(nvmlDevice_t device, unsigned* count, Info* out) { \
    return cudasim::list(#name, device, count, out);                   \
  }

#define CUDASIM_LIST(name, list)                              \
  CUDASIM_LIST_VERSION(name, nvmlProcessInfo_v1_t, list)      \
  CUDASIM_LIST_VERSION(name##_v2, nvmlProcessInfo_v2_t, list) \
  CUDASIM_LIST_VERSION(name##_v3, nvmlProcessInfo_t, list)

CUDASIM_LIST(nvmlDeviceGetComputeRunningProcesses, ListCompute)
CUDASIM_LIST(nvmlDeviceGetGraphicsRunningProcesses, ListNobody)
CUDASIM_LIST(nvmlDeviceGetMPSComputeRunningProcesses, ListNobody)
