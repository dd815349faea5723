// The simulated runtime's way to the driver.
//
// It is built once for each CUDASIM_MAJOR, 12 and 13. Its handles, flags and error numbers equal
// the driver's wherever we use them, so it is written with the types of cuda.h.
#pragma once

#include <cuda.h>

namespace cudasim {

constexpr int kRuntimeVersion = CUDASIM_MAJOR == 12 ? 12080 : 13020;
// The driver's functions have the signatures that we call them with in this version.
constexpr int kSignatureVersion = 12080;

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
    GetProcAddress(name, &address, kSignatureVersion, 0, nullptr);
  }

  template <typename... Arguments>
  CUresult operator()(Arguments... arguments) const {
    if (!address) return CUDA_ERROR_NOT_SUPPORTED;
    return reinterpret_cast<Function>(address)(arguments...);
  }

  void* address = nullptr;
};

template <typename Out, typename Value = Out>
CUresult Answer(Out* out, const Value& value) {
  *out = value;
  return CUDA_SUCCESS;
}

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

// CUDA 13 dropped the suffix "_v2" from the runtime's names.
#if CUDASIM_MAJOR == 12
#define RUNTIME_V2(name) name##_v2
#else
#define RUNTIME_V2(name) name
#endif
