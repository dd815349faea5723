// What every exported function does around its body: start-up checks, faults, the mutex, the trace.
#pragma once

#include "common/faults.h"
#include "driver/driver.h"

namespace cudasim {

// `target` is the device or context that a fault's "#G" is compared with.
template <typename Target, typename Body>
CUresult CallOn(const char* name, Target target, Body body) {
  CUresult result = CheckRunning();
  if (!result) result = CUresult(Inject(name, GpuOf(target)));
  if (!result) {
    const std::lock_guard lock(driver().mutex);
    result = body();
  }
  return CUresult(Trace(name, result));
}

template <typename Body>
CUresult Call(const char* name, Body body) {
  return CallOn(name, CurrentContext(), body);
}

template <typename Body>
CUresult CallInContext(const char* name, Body body) {
  return Call(name, [&] {
    const CUresult error = CheckContext(CurrentContext());
    return error ? error : body();
  });
}

// For calls that need a context and that stream capture forbids.
template <typename Body>
CUresult CallOutsideCapture(const char* name, Body body) {
  return CallInContext(name, [&] {
    const CUresult error = ForbidInCapture();
    return error ? error : body();
  });
}

// `body` takes the device.
template <typename Body>
CUresult CallOnDevice(const char* name, CUdevice ordinal, Body body) {
  return CallOn(name, ordinal, [&] {
    Device* device = FindDevice(ordinal);
    return device ? body(*device) : CUDA_ERROR_INVALID_DEVICE;
  });
}

template <typename Body>
CUresult CallOnStream(const char* name, CUstream& stream, Body body) {
  return Call(name, [&] {
    const CUresult error = ResolveStream(stream);
    return error ? error : body();
  });
}

inline CUresult Succeed() { return CUDA_SUCCESS; }

}  // namespace cudasim

// Defines a function and its per-thread-stream twin. `parameters` has one named `stream`, which is
// resolved by the time `result` is evaluated.
#define CUDASIM_STREAM_FUNCTION(name, parameters, result)                        \
  CUresult name parameters {                                                     \
    return cudasim::CallOnStream(#name, stream, [&] { return result; });         \
  }                                                                              \
  CUresult name##_ptsz parameters {                                              \
    if (!stream) stream = CU_STREAM_PER_THREAD;                                  \
    return cudasim::CallOnStream(#name "_ptsz", stream, [&] { return result; }); \
  }
