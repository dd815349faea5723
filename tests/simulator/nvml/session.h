// What nvmlInit sets up, and what every exported function does around its body.
#pragma once

#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>

#include <mutex>
#include <vector>

#include "common/board.h"
#include "common/faults.h"

namespace cudasim {

struct Session {
  std::mutex mutex;
  Board board;
  int users = 0;
  Descriptor control;
  std::vector<Descriptor> gpus;
  void* page = nullptr;

  // Fails unless we are initialised and still have our own descriptors and page.
  nvmlReturn_t Check() const;
};

Session& session();

inline nvmlDevice_t HandleOf(int gpu) { return reinterpret_cast<nvmlDevice_t>(uintptr_t(gpu + 1)); }
inline int GpuOf(nvmlDevice_t device) { return int(reinterpret_cast<uintptr_t>(device)) - 1; }

template <typename Body>
nvmlReturn_t CallUnchecked(const char* name, int gpu, Body body) {
  if (const int error = Inject(name, gpu)) return nvmlReturn_t(Trace(name, error));
  const std::lock_guard lock(session().mutex);
  return nvmlReturn_t(Trace(name, body()));
}

template <typename Body>
nvmlReturn_t Call(const char* name, int gpu, Body body) {
  return CallUnchecked(name, gpu, [&] {
    const nvmlReturn_t error = session().Check();
    return error ? error : body();
  });
}

// `body` takes the GPU's shared state.
template <typename Body>
nvmlReturn_t CallOnDevice(const char* name, nvmlDevice_t device, Body body) {
  const int gpu = GpuOf(device);
  return Call(name, gpu, [&] {
    const State& state = session().board.state();
    if (gpu < 0 || gpu >= state.gpu_count) return NVML_ERROR_INVALID_ARGUMENT;
    return state.gpus[gpu].health == Health::kLost ? NVML_ERROR_GPU_IS_LOST : body(state.gpus[gpu]);
  });
}

template <typename Out, typename Value = Out>
nvmlReturn_t Give(Out* out, const Value& value) {
  if (!out) return NVML_ERROR_INVALID_ARGUMENT;
  *out = value;
  return NVML_SUCCESS;
}

// Whether CUDASIM_NVML has this word.
bool HasQuirk(const char* word);

nvmlReturn_t GiveText(char* out, unsigned length, const std::string& text);

}  // namespace cudasim
