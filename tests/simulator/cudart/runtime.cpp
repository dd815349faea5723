// Loading the driver, versions and errors.
#include "cudart/runtime.h"

#include <dlfcn.h>

#include <utility>

namespace cudasim {
namespace {

thread_local CUresult last_error = CUDA_SUCCESS;

decltype(&cuGetProcAddress) Resolver() {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  static void* const resolver = library ? dlsym(library, "cuGetProcAddress_v2") : nullptr;
  return reinterpret_cast<decltype(&cuGetProcAddress)>(resolver);
}

}  // namespace

CUresult GetProcAddress(const char* name, void** out, int version, cuuint64_t flags,
                        CUdriverProcAddressQueryResult* status) {
  return Resolver() ? Resolver()(name, out, version, flags, status) : CUDA_ERROR_NO_DEVICE;
}

CUresult InitDriver() {
  static const CUresult result = Resolver() ? DRIVER(cuInit)(0) : CUDA_ERROR_NO_DEVICE;
  return result;
}

CUresult Remember(CUresult result) {
  if (result) last_error = result;
  return result;
}

}  // namespace cudasim

using namespace cudasim;

RUNTIME_WITH_DRIVER(cudaGetDriverEntryPoint,
                    (const char* name, void** out, cuuint64_t flags,
                     CUdriverProcAddressQueryResult* status),
                    GetProcAddress(name, out, kRuntimeVersion, flags, status))
RUNTIME_WITH_DRIVER(cudaGetDriverEntryPointByVersion,
                    (const char* name, void** out, int version, cuuint64_t flags,
                     CUdriverProcAddressQueryResult* status),
                    GetProcAddress(name, out, version, flags, status))

extern "C" {

CUresult cudaGetLastError() { return std::exchange(last_error, CUDA_SUCCESS); }
CUresult cudaPeekAtLastError() { return last_error; }
CUresult cudaDriverGetVersion(int* out) { return Remember(DRIVER(cuDriverGetVersion)(out)); }

CUresult cudaRuntimeGetVersion(int* out) {
  *out = kRuntimeVersion;
  return CUDA_SUCCESS;
}

const char* cudaGetErrorName(CUresult error) {
  const char* text = nullptr;
  return DRIVER(cuGetErrorName)(error, &text) ? "unrecognized error code" : text;
}

const char* cudaGetErrorString(CUresult error) {
  const char* text = nullptr;
  return DRIVER(cuGetErrorString)(error, &text) ? "unrecognized error code" : text;
}

}  // extern "C"
