// Start-up, shutdown, and noticing that we are in a forked child.
#include <sys/mman.h>

#include <cstdlib>

#include "common/settings.h"
#include "driver/entry.h"

namespace cudasim {
namespace {

enum class Phase { kNew, kRunning, kShutDown };
std::atomic<Phase> phase = Phase::kNew;

// A byte that the kernel zeroes in a child, however that was made. Without one we ask for our PID.
const volatile char* fork_witness = nullptr;
pid_t first_pid = 0;

void WatchForForks() {
  first_pid = getpid();
  void* page = mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED || madvise(page, 4096, MADV_WIPEONFORK) != 0) return;
  *static_cast<char*>(page) = 1;
  fork_witness = static_cast<char*>(page);
}

int ParseVisibleGpu(const Board& board, const std::string& text) {
  for (int gpu = 0; gpu < board.state().gpu_count; ++gpu) {
    if (text == std::to_string(gpu)) return gpu;
    if (text.starts_with("GPU-") && board.Uuid(gpu).starts_with(text)) return gpu;
  }
  return kNoGpu;
}

CUresult ListDevices(const Board& board, std::vector<Device>& devices) {
  devices.clear();
  if (!std::getenv("CUDA_VISIBLE_DEVICES")) {
    for (int gpu = 0; gpu < board.state().gpu_count; ++gpu) devices.push_back({gpu});
  }
  for (const std::string& text : ListSetting("CUDA_VISIBLE_DEVICES")) {
    const int gpu = ParseVisibleGpu(board, text);
    if (gpu == kNoGpu) break;  // A bad entry hides those after it.
    if (OrdinalOf(gpu) != CU_DEVICE_INVALID) return CUDA_ERROR_INVALID_DEVICE;
    devices.push_back({gpu});
  }
  return devices.empty() ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS;
}

void ShutDown() {
  Inject("shutdown", kNoGpu);
  phase = Phase::kShutDown;
}

CUresult Initialise(unsigned flags) {
  // Before the mutex, which a child may have inherited locked.
  if (phase != Phase::kNew && CheckRunning()) return CheckRunning();
  if (const int error = Inject("cuInit", kNoGpu)) return CUresult(error);
  if (flags != 0) return CUDA_ERROR_INVALID_VALUE;
  const std::lock_guard lock(driver().mutex);
  if (phase != Phase::kNew) return CUDA_SUCCESS;
  if (CUresult error = driver().account.Open()) return error;
  if (CUresult error = ListDevices(driver().account.board(), driver().devices)) return error;
  WatchForForks();
  if (Setting("CUDASIM_SHUTDOWN") != "never") std::atexit(ShutDown);
  phase = Phase::kRunning;
  return CUDA_SUCCESS;
}

}  // namespace

CUresult CheckRunning() {
  const Phase now = phase;
  if (now == Phase::kNew) return CUDA_ERROR_NOT_INITIALIZED;
  if (fork_witness ? *fork_witness == 0 : getpid() != first_pid) return CUDA_ERROR_NOT_INITIALIZED;
  return now == Phase::kShutDown ? CUDA_ERROR_DEINITIALIZED : CUDA_SUCCESS;
}

}  // namespace cudasim

using namespace cudasim;

CUresult cuInit(unsigned flags) { return CUresult(Trace(__func__, Initialise(flags))); }

CUresult cuDriverGetVersion(int* version) {
  const int error = Inject(__func__, kNoGpu);
  return CUresult(Trace(__func__, error ? error : Give(version, 13020)));
}

CUresult cuGetExportTable(const void**, const CUuuid*) {
  return CUresult(Trace(__func__, CUDA_ERROR_NOT_SUPPORTED));
}
