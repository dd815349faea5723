// Names and descriptions of the errors that the simulator gives or that tests are likely to inject.
#include "driver/driver.h"

namespace cudasim {
namespace {

struct ErrorText {
  CUresult code;
  const char* name;
  const char* description;
};

#define ROW(code, description) \
  { code, #code, description }
constexpr ErrorText kErrors[] = {
    ROW(CUDA_SUCCESS, "no error"),
    ROW(CUDA_ERROR_INVALID_VALUE, "invalid argument"),
    ROW(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
    ROW(CUDA_ERROR_NOT_INITIALIZED, "initialization error"),
    ROW(CUDA_ERROR_DEINITIALIZED, "driver shutting down"),
    ROW(CUDA_ERROR_STUB_LIBRARY, "the driver is a stub library"),
    ROW(CUDA_ERROR_DEVICE_UNAVAILABLE, "device busy or unavailable"),
    ROW(CUDA_ERROR_NO_DEVICE, "no CUDA-capable device is detected"),
    ROW(CUDA_ERROR_INVALID_DEVICE, "invalid device ordinal"),
    ROW(CUDA_ERROR_INVALID_CONTEXT, "invalid device context"),
    ROW(CUDA_ERROR_ECC_UNCORRECTABLE, "uncorrectable ECC error"),
    ROW(CUDA_ERROR_OPERATING_SYSTEM, "a system call failed"),
    ROW(CUDA_ERROR_INVALID_HANDLE, "invalid resource handle"),
    ROW(CUDA_ERROR_ILLEGAL_STATE, "not possible in the present state"),
    ROW(CUDA_ERROR_NOT_FOUND, "named symbol not found"),
    ROW(CUDA_ERROR_NOT_READY, "device not ready"),
    ROW(CUDA_ERROR_ILLEGAL_ADDRESS, "illegal memory access"),
    ROW(CUDA_ERROR_CONTEXT_IS_DESTROYED, "context is destroyed"),
    ROW(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, "host memory is already registered"),
    ROW(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED, "host memory is not registered"),
    ROW(CUDA_ERROR_LAUNCH_FAILED, "launch failure"),
    ROW(CUDA_ERROR_NOT_PERMITTED, "operation not permitted"),
    ROW(CUDA_ERROR_NOT_SUPPORTED, "operation not supported"),
    ROW(CUDA_ERROR_SYSTEM_NOT_READY, "system not yet initialized"),
    ROW(CUDA_ERROR_SYSTEM_DRIVER_MISMATCH, "the driver and its library do not match"),
    ROW(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "not permitted while a stream is capturing"),
    ROW(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "an earlier error invalidated the capture"),
    ROW(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "the legacy stream would depend on a capture"),
    ROW(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "the capture belongs to another thread"),
    ROW(CUDA_ERROR_UNKNOWN, "unknown error"),
};
#undef ROW

CUresult DescribeError(CUresult code, const char* ErrorText::*field, const char** out) {
  for (const ErrorText& error : kErrors) {
    if (error.code == code) return Give(out, error.*field);
  }
  Give(out, nullptr);
  return CUDA_ERROR_INVALID_VALUE;
}

}  // namespace
}  // namespace cudasim

using namespace cudasim;

CUresult cuGetErrorName(CUresult code, const char** out) {
  return DescribeError(code, &ErrorText::name, out);
}
CUresult cuGetErrorString(CUresult code, const char** out) {
  return DescribeError(code, &ErrorText::description, out);
}
