// Launches, events and graphs. They check their context and stream, and do nothing.
#include "driver/entry.h"

namespace cudasim {
namespace {

CUresult Launch(CUstream stream) {
  driver().contents.NoteLaunch();
  driver().account.NoteLaunch(driver().contexts.at(CurrentContext()).gpu);
  return Enqueue(stream);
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

CUresult LaunchAsConfigured(const char* name, const CUlaunchConfig* config) {
  if (!config) return CUDA_ERROR_INVALID_VALUE;
  CUstream stream = config->hStream;
  return CallOnStream(name, stream, [&] { return Launch(stream); });
}

// Streams are always idle, so the callback runs at once, without the mutex. A graph drops it.
template <typename Callback>
CUresult CallBack(const char* name, CUstream stream, Callback callback) {
  bool capturing = false;
  const CUresult result =
      CallOnStream(name, stream, [&] { return CheckCapture(stream, capturing); });
  if (!result && !capturing) callback();
  return result;
}

CUresult ElapsedTime(const char* name, float* milliseconds, CUevent start, CUevent end) {
  return Call(name, [&] {
    return CheckEvent(start) || CheckEvent(end) ? CUDA_ERROR_INVALID_HANDLE : Give(milliseconds, 1);
  });
}

}  // namespace
}  // namespace cudasim

using namespace cudasim;

CUDASIM_STREAM_FUNCTION(cuLaunchKernel,
                        (CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                         unsigned, CUstream stream, void**, void**),
                        Launch(stream))
CUDASIM_STREAM_FUNCTION(cuLaunchCooperativeKernel,
                        (CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                         unsigned, CUstream stream, void**),
                        Launch(stream))
CUDASIM_STREAM_FUNCTION(cuStreamWriteValue32_v2,
                        (CUstream stream, CUdeviceptr, cuuint32_t, unsigned), Enqueue(stream))
CUDASIM_STREAM_FUNCTION(cuGraphLaunch, (CUgraphExec, CUstream stream), Launch(stream))
CUDASIM_STREAM_FUNCTION(cuEventRecord, (CUevent event, CUstream stream),
                        EnqueueEvent(event, stream))
CUDASIM_STREAM_FUNCTION(cuStreamWaitEvent, (CUstream stream, CUevent event, unsigned),
                        EnqueueEvent(event, stream))

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction, void**, void**) {
  return LaunchAsConfigured(__func__, config);
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* data) {
  return CallBack(__func__, stream, [&] { function(data); });
}
CUresult cuStreamAddCallback(CUstream stream, CUstreamCallback function, void* data, unsigned) {
  return CallBack(__func__, stream, [&] { function(stream, CUDA_SUCCESS, data); });
}

CUresult cuEventElapsedTime(float* out, CUevent start, CUevent end) {
  return ElapsedTime(__func__, out, start, end);
}
CUresult cuEventElapsedTime_v2(float* out, CUevent start, CUevent end) {
  return ElapsedTime(__func__, out, start, end);
}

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
