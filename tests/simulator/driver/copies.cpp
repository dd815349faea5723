// Copies and fills. They take effect at once, also in a capture, as far as Contents keeps them.
#include <string>

#include "driver/entry.h"

namespace cudasim {
namespace {

template <typename To, typename From>
CUresult Copy(To to, From from, uint64_t bytes) {
  if (bytes == 0) return CUDA_SUCCESS;
  if (!to || !from) return CUDA_ERROR_INVALID_VALUE;
  Contents& contents = driver().contents;
  const auto target = uint64_t(to), source = uint64_t(from);
  const bool to_device = driver().addresses.Has(target);
  const bool from_device = driver().addresses.Has(source);
  if (!from_device && !to_device) {
    std::memmove(reinterpret_cast<char*>(target), reinterpret_cast<const char*>(source), bytes);
  } else if (!from_device) {
    contents.Write(target, reinterpret_cast<const char*>(source), bytes);
  } else if (!to_device) {
    contents.Read(reinterpret_cast<char*>(target), source, bytes);
  } else if (bytes > Contents::kSmall) {
    contents.Erase(target, bytes);
  } else {
    std::string data(bytes, 0);
    contents.Read(data.data(), source, bytes);
    contents.Write(target, data.data(), bytes);
  }
  return CUDA_SUCCESS;
}

template <typename Element>
CUresult Fill(CUdeviceptr to, Element value, uint64_t count) {
  const uint64_t bytes = count * sizeof value;
  if (!to && count != 0) return CUDA_ERROR_INVALID_VALUE;
  if (!driver().addresses.Has(to)) {
    std::fill_n(reinterpret_cast<Element*>(to), count, value);
  } else if (value == 0 || bytes > Contents::kSmall) {
    driver().contents.Erase(to, bytes);
  } else {
    return Copy(to, std::vector(count, value).data(), bytes);
  }
  return CUDA_SUCCESS;
}

template <typename Work>
CUresult OnStream(CUstream stream, Work work) {
  const CUresult error = Enqueue(stream);
  return error ? error : work();
}

}  // namespace
}  // namespace cudasim

using namespace cudasim;

// Defines the blocking and the asynchronous form, each with its per-thread-stream twin.
#define CUDASIM_TRANSFER(name, async_name, To, From, work)                               \
  CUresult name(To to, From from, size_t count) {                                        \
    return CallOutsideCapture(#name, [&] { return work(to, from, count); });             \
  }                                                                                      \
  CUresult name##_ptds(To to, From from, size_t count) {                                 \
    return CallOutsideCapture(#name "_ptds", [&] { return work(to, from, count); });     \
  }                                                                                      \
  CUDASIM_STREAM_FUNCTION(async_name, (To to, From from, size_t count, CUstream stream), \
                          OnStream(stream, [&] { return work(to, from, count); }))

CUDASIM_TRANSFER(cuMemcpy, cuMemcpyAsync, CUdeviceptr, CUdeviceptr, Copy)
CUDASIM_TRANSFER(cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2, CUdeviceptr, const void*, Copy)
CUDASIM_TRANSFER(cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2, void*, CUdeviceptr, Copy)
CUDASIM_TRANSFER(cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2, CUdeviceptr, CUdeviceptr, Copy)
CUDASIM_TRANSFER(cuMemsetD8_v2, cuMemsetD8Async, CUdeviceptr, unsigned char, Fill)
CUDASIM_TRANSFER(cuMemsetD16_v2, cuMemsetD16Async, CUdeviceptr, unsigned short, Fill)
CUDASIM_TRANSFER(cuMemsetD32_v2, cuMemsetD32Async, CUdeviceptr, unsigned, Fill)
