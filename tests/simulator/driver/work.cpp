// Launches, copies, events and graphs. They check their context and stream, and do nothing.
#include "driver/entry.h"

namespace cudasim {
namespace {

CUresult Enqueue(CUstream stream) {
  bool capturing;
  return CheckCapture(stream, capturing);
}

CUresult CheckEvent(CUevent event) {
  return driver().events.contains(event) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult EnqueueEvent(CUevent event, CUstream stream) {
  const CUresult error = CheckEvent(event);
  return error ? error : Enqueue(stream);
}

CUresult AwaitEvent(CUevent event) {
  const CUresult error = CheckEvent(event);
  return error ? error : ForbidInCapture();
}

CUresult DestroyEvent(CUevent event) {
  return driver().events.erase(event) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

}  // namespace
}  // namespace cudasim

using namespace cudasim;

#define CUDASIM_BLOCKING_FUNCTION(name, parameters)                       \
  CUresult name parameters { return CallOutsideCapture(#name, Succeed); } \
  CUresult name##_ptds parameters { return CallOutsideCapture(#name "_ptds", Succeed); }

CUDASIM_BLOCKING_FUNCTION(cuMemcpy, (CUdeviceptr, CUdeviceptr, size_t))
CUDASIM_BLOCKING_FUNCTION(cuMemcpyHtoD_v2, (CUdeviceptr, const void*, size_t))
CUDASIM_BLOCKING_FUNCTION(cuMemcpyDtoH_v2, (void*, CUdeviceptr, size_t))
CUDASIM_BLOCKING_FUNCTION(cuMemcpyDtoD_v2, (CUdeviceptr, CUdeviceptr, size_t))
CUDASIM_BLOCKING_FUNCTION(cuMemsetD8_v2, (CUdeviceptr, unsigned char, size_t))
CUDASIM_BLOCKING_FUNCTION(cuMemsetD16_v2, (CUdeviceptr, unsigned short, size_t))
CUDASIM_BLOCKING_FUNCTION(cuMemsetD32_v2, (CUdeviceptr, unsigned, size_t))

CUDASIM_STREAM_FUNCTION(cuMemcpyAsync, (CUdeviceptr, CUdeviceptr, size_t, CUstream stream),
                        Enqueue(stream))
CUDASIM_STREAM_FUNCTION(cuMemcpyHtoDAsync_v2, (CUdeviceptr, const void*, size_t, CUstream stream),
                        Enqueue(stream))
CUDASIM_STREAM_FUNCTION(cuMemcpyDtoHAsync_v2, (void*, CUdeviceptr, size_t, CUstream stream),
                        Enqueue(stream))
CUDASIM_STREAM_FUNCTION(cuMemcpyDtoDAsync_v2, (CUdeviceptr, CUdeviceptr, size_t, CUstream stream),
                        Enqueue(stream))
CUDASIM_STREAM_FUNCTION(cuMemsetD8Async, (CUdeviceptr, unsigned char, size_t, CUstream stream),
                        Enqueue(stream))
CUDASIM_STREAM_FUNCTION(cuMemsetD16Async, (CUdeviceptr, unsigned short, size_t, CUstream stream),
                        Enqueue(stream))
CUDASIM_STREAM_FUNCTION(cuMemsetD32Async, (CUdeviceptr, unsigned, size_t, CUstream stream),
                        Enqueue(stream))
CUDASIM_STREAM_FUNCTION(cuLaunchKernel,
                        (CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                         unsigned, CUstream stream, void**, void**),
                        Enqueue(stream))
CUDASIM_STREAM_FUNCTION(cuStreamWriteValue32_v2,
                        (CUstream stream, CUdeviceptr, cuuint32_t, unsigned), Enqueue(stream))
CUDASIM_STREAM_FUNCTION(cuGraphLaunch, (CUgraphExec, CUstream stream), Enqueue(stream))
CUDASIM_STREAM_FUNCTION(cuEventRecord, (CUevent event, CUstream stream),
                        EnqueueEvent(event, stream))
CUDASIM_STREAM_FUNCTION(cuStreamWaitEvent, (CUstream stream, CUevent event, unsigned),
                        EnqueueEvent(event, stream))

CUresult cuEventCreate(CUevent* out, unsigned) {
  return CallInContext(__func__, [&] {
    if (CUresult error = Give(out, NewHandle<CUevent>(0))) return error;
    driver().events[*out] = CurrentContext();
    return CUDA_SUCCESS;
  });
}

CUresult cuEventQuery(CUevent event) {
  return Call(__func__, [&] { return AwaitEvent(event); });
}
CUresult cuEventSynchronize(CUevent event) {
  return Call(__func__, [&] { return AwaitEvent(event); });
}
CUresult cuEventDestroy(CUevent event) {
  return Call(__func__, [&] { return DestroyEvent(event); });
}
CUresult cuEventDestroy_v2(CUevent event) {
  return Call(__func__, [&] { return DestroyEvent(event); });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* out, CUgraph graph, unsigned long long) {
  return CallInContext(__func__, [&] {
    return graph ? Give(out, NewHandle<CUgraphExec>(0)) : CUDA_ERROR_INVALID_VALUE;
  });
}

CUresult cuGraphDestroy(CUgraph) { return Call(__func__, Succeed); }
CUresult cuGraphExecDestroy(CUgraphExec) { return Call(__func__, Succeed); }
