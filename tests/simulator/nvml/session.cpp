#include "nvml/session.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "common/settings.h"

namespace cudasim {
namespace {

// cudasim.py starts each device file with this text; anonymous memory in its place has zeros.
bool MapsDevice(const void* page) {
  return msync(const_cast<void*>(page), 1, MS_ASYNC) == 0 &&
         std::memcmp(page, &kMagic, sizeof kMagic) == 0;
}

nvmlReturn_t Start() {
  Session& self = session();
  if (self.users == 0) {
    if (!self.board.Attach()) return NVML_ERROR_DRIVER_NOT_LOADED;
    Descriptor control = self.board.OpenDevice("nvidiactl");
    if (!control) return NVML_ERROR_DRIVER_NOT_LOADED;
    self.page = mmap(nullptr, 4096, PROT_READ, MAP_SHARED, control.get(), 0);
    if (self.page == MAP_FAILED) return NVML_ERROR_MEMORY;
    self.control = std::move(control);
    for (int gpu = 0; gpu < self.board.state().gpu_count; ++gpu) {
      self.gpus.push_back(self.board.OpenDevice(GpuFile(gpu)));
    }
  }
  ++self.users;
  return NVML_SUCCESS;
}

}  // namespace

Session& session() {
  static auto* instance = new Session;
  return *instance;
}

nvmlReturn_t Session::Check() const {
  if (users == 0) return NVML_ERROR_UNINITIALIZED;
  for (size_t gpu = 0; gpu < gpus.size(); ++gpu) {
    if (gpus[gpu] && !board.IsDevice(gpus[gpu].get(), GpuFile(gpu))) return NVML_ERROR_UNKNOWN;
  }
  const bool intact = board.IsDevice(control.get(), "nvidiactl") && MapsDevice(page);
  return intact ? NVML_SUCCESS : NVML_ERROR_UNKNOWN;
}

bool HasQuirk(const char* word) {
  return std::ranges::count(ListSetting("CUDASIM_NVML"), word) > 0;
}

nvmlReturn_t GiveText(char* out, unsigned length, const std::string& text) {
  if (!out) return NVML_ERROR_INVALID_ARGUMENT;
  if (length <= text.size()) return NVML_ERROR_INSUFFICIENT_SIZE;
  std::memcpy(out, text.c_str(), text.size() + 1);
  return NVML_SUCCESS;
}

}  // namespace cudasim

using namespace cudasim;

nvmlReturn_t nvmlInit() { return CallUnchecked(__func__, kNoGpu, Start); }
nvmlReturn_t nvmlInit_v2() { return CallUnchecked(__func__, kNoGpu, Start); }

// The Python binding initialises through this one, so a fault on nvmlInit covers it too.
nvmlReturn_t nvmlInitWithFlags(unsigned) {
  if (const int error = Inject("nvmlInit", kNoGpu)) return nvmlReturn_t(Trace(__func__, error));
  return CallUnchecked(__func__, kNoGpu, Start);
}

nvmlReturn_t nvmlShutdown() {
  return CallUnchecked(__func__, kNoGpu, [] {
    Session& self = session();
    if (self.users == 0) return NVML_ERROR_UNINITIALIZED;
    if (--self.users == 0) {
      munmap(self.page, 4096);
      self.control = Descriptor();
      self.gpus.clear();
    }
    return NVML_SUCCESS;
  });
}

nvmlReturn_t nvmlSystemGetDriverVersion(char* out, unsigned length) {
  return Call(__func__, kNoGpu, [&] { return GiveText(out, length, "595.45.04"); });
}
nvmlReturn_t nvmlSystemGetCudaDriverVersion(int* out) {
  return CallUnchecked(__func__, kNoGpu, [&] { return Give(out, 13020); });
}
nvmlReturn_t nvmlSystemGetCudaDriverVersion_v2(int* out) {
  return CallUnchecked(__func__, kNoGpu, [&] { return Give(out, 13020); });
}

const char* nvmlErrorString(nvmlReturn_t result) {
  switch (result) {
    case NVML_SUCCESS: return "Success";
    case NVML_ERROR_UNINITIALIZED: return "Uninitialized";
    case NVML_ERROR_INVALID_ARGUMENT: return "Invalid Argument";
    case NVML_ERROR_NOT_SUPPORTED: return "Not Supported";
    case NVML_ERROR_NO_PERMISSION: return "Insufficient Permissions";
    case NVML_ERROR_NOT_FOUND: return "Not Found";
    case NVML_ERROR_INSUFFICIENT_SIZE: return "Insufficient Size";
    case NVML_ERROR_DRIVER_NOT_LOADED: return "Driver Not Loaded";
    case NVML_ERROR_GPU_IS_LOST: return "GPU is lost";
    case NVML_ERROR_RESET_REQUIRED: return "GPU requires reset";
    case NVML_ERROR_LIB_RM_VERSION_MISMATCH: return "Driver/library version mismatch";
    default: return "Unknown Error";
  }
}
