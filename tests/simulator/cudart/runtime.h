// The simulated runtime's way to the driver.
//
// The runtime's handles, flags and error numbers equal the driver's wherever we use them, so it is
// written with the types of cuda.h and needs no header of CUDA 12.
#pragma once

#include <cuda.h>

namespace cudasim {

constexpr int kRuntimeVersion = 12080;

CUresult GetProcAddress(const char* name, void** out, int version, cuuint64_t flags,
                        CUdriverProcAddressQueryResult* status);

// Each of these is done once, at the first call that needs it.
CUresult InitDriver();
CUresult EnterContext();

// Keeps an error for cudaGetLastError, and gives it back.
CUresult Remember(CUresult result);

template <typename Function>
struct DriverFunction {
  explicit DriverFunction(const char* name) {
    GetProcAddress(name, &address, kRuntimeVersion, 0, nullptr);
  }

  template <typename... Arguments>
  CUresult operator()(Arguments... arguments) const {
    if (!address) return CUDA_ERROR_NOT_SUPPORTED;
    return reinterpret_cast<Function>(address)(arguments...);
  }

  void* address = nullptr;
};

template <typename Body>
CUresult After(CUresult preparation, Body body) {
  return Remember(preparation ? preparation : body());
}

}  // namespace cudasim

// The driver's function, looked up by its plain name and typed by cuda.h.
#define DRIVER(name)                                                       \
  ([]() -> const auto& {                                                   \
    static const cudasim::DriverFunction<decltype(&name)> function(#name); \
    return function;                                                       \
  }())

// Each defines a runtime function that gives `result`, once the driver or a context is ready.
#define RUNTIME_WITH_DRIVER(name, parameters, result)                     \
  extern "C" CUresult name parameters {                                   \
    return cudasim::After(cudasim::InitDriver(), [&] { return result; }); \
  }
#define RUNTIME_WITH_CONTEXT(name, parameters, result)                      \
  extern "C" CUresult name parameters {                                     \
    return cudasim::After(cudasim::EnterContext(), [&] { return result; }); \
  }

// For names that must exist for PyTorch to load.
#define RUNTIME_UNSUPPORTED(name) \
  extern "C" CUresult name() { return cudasim::Remember(CUDA_ERROR_NOT_SUPPORTED); }
