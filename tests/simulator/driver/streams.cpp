// Streams and their capture.
#include "driver/entry.h"

namespace cudasim {
namespace {

thread_local CUstreamCaptureMode thread_capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
thread_local CUstream thread_streams[kMaxGpus];

CUstream AddStream(unsigned flags) {
  const auto handle = NewHandle<CUstream>(GpuOf(CurrentContext()));
  driver().streams[handle] = {CurrentContext(), flags};
  return handle;
}

CUresult CreateStream(CUstream* out, unsigned flags) {
  return out && flags <= CU_STREAM_NON_BLOCKING ? Give(out, AddStream(flags))
                                                : CUDA_ERROR_INVALID_VALUE;
}

CUresult DestroyStream(CUstream handle) {
  driver().capturing.erase(handle);
  return driver().streams.erase(handle) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

template <typename Predicate>
bool InvalidateCaptures(Predicate applies) {
  bool any = false;
  for (CUstream handle : driver().capturing) {
    Stream& stream = driver().streams.at(handle);
    if (!applies(stream)) continue;
    stream.capture = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
    any = true;
  }
  return any;
}

bool WaitsForLegacyStream(const Stream& stream) {
  return stream.context == CurrentContext() && !(stream.flags & CU_STREAM_NON_BLOCKING);
}

CUresult SynchronizeStream(CUstream handle) {
  bool capturing;
  if (CUresult error = CheckCapture(handle, capturing)) return error;
  if (!capturing) return ForbidInCapture();
  driver().streams.at(handle).capture = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
  return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

CUresult BeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  if (!handle) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  if (!driver().capturing.insert(handle).second) return CUDA_ERROR_ILLEGAL_STATE;
  Stream& stream = driver().streams.at(handle);
  stream.capture = CU_STREAM_CAPTURE_STATUS_ACTIVE;
  stream.mode = mode;
  stream.capturer = pthread_self();
  return CUDA_SUCCESS;
}

CUresult EndCapture(CUstream handle, CUgraph* graph) {
  if (!driver().capturing.contains(handle)) return CUDA_ERROR_ILLEGAL_STATE;
  Stream& stream = driver().streams.at(handle);
  if (stream.mode != CU_STREAM_CAPTURE_MODE_RELAXED && stream.capturer != pthread_self()) {
    return CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD;
  }
  driver().capturing.erase(handle);
  const bool intact = std::exchange(stream.capture, CU_STREAM_CAPTURE_STATUS_NONE) ==
                      CU_STREAM_CAPTURE_STATUS_ACTIVE;
  Give(graph, intact ? NewHandle<CUgraph>(0) : nullptr);
  return intact ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

CUresult IsCapturing(CUstream handle, CUstreamCaptureStatus* status) {
  if (handle) return Give(status, driver().streams.at(handle).capture);
  for (CUstream other : driver().capturing) {
    if (WaitsForLegacyStream(driver().streams.at(other))) return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
  }
  return Give(status, CU_STREAM_CAPTURE_STATUS_NONE);
}

CUresult GetBothContexts(CUstream handle, CUcontext* context, CUgreenCtx* green) {
  Give(green, nullptr);
  return Give(context, ContextOf(handle));
}

}  // namespace

CUresult ResolveStream(CUstream& handle) {
  if (uintptr_t(handle) > uintptr_t(CU_STREAM_PER_THREAD)) {
    return driver().streams.contains(handle) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
  }
  if (CUresult error = CheckContext(CurrentContext())) return error;
  if (handle != CU_STREAM_PER_THREAD) return Give(&handle, nullptr);
  CUstream& own = thread_streams[GpuOf(CurrentContext())];
  const Stream* stream = Find(driver().streams, own);
  if (!stream || stream->context != CurrentContext()) own = AddStream(0);
  return Give(&handle, own);
}

CUcontext ContextOf(CUstream resolved) {
  return resolved ? driver().streams.at(resolved).context : CurrentContext();
}

CUresult CheckCapture(CUstream resolved, bool& capturing) {
  capturing = driver().capturing.contains(resolved);
  if (!resolved && InvalidateCaptures(WaitsForLegacyStream))
    return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
  if (capturing && driver().streams.at(resolved).capture == CU_STREAM_CAPTURE_STATUS_INVALIDATED) {
    return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  }
  return CUDA_SUCCESS;
}

CUresult Enqueue(CUstream resolved) {
  bool capturing;
  return CheckCapture(resolved, capturing);
}

// The rules are those that cuda.h gives for cuThreadExchangeStreamCaptureMode.
CUresult ForbidInCapture() {
  const bool forbidden = InvalidateCaptures([](const Stream& stream) {
    if (thread_capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return false;
    if (stream.capturer == pthread_self()) return stream.mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    return stream.mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
           thread_capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
  });
  return forbidden ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : CUDA_SUCCESS;
}

CUresult SynchronizeContext(CUcontext context) {
  if (CUresult error = CheckContext(context)) return error;
  const bool forbidden =
      InvalidateCaptures([&](const Stream& stream) { return stream.context == context; });
  return forbidden ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : CUDA_SUCCESS;
}

}  // namespace cudasim

using namespace cudasim;

CUresult cuStreamCreate(CUstream* out, unsigned flags) {
  return CallInContext(__func__, [&] { return CreateStream(out, flags); });
}
CUresult cuStreamCreateWithPriority(CUstream* out, unsigned flags, int) {
  return CallInContext(__func__, [&] { return CreateStream(out, flags); });
}
CUresult cuStreamDestroy(CUstream stream) {
  return Call(__func__, [&] { return DestroyStream(stream); });
}
CUresult cuStreamDestroy_v2(CUstream stream) {
  return Call(__func__, [&] { return DestroyStream(stream); });
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return Call(__func__, [&] {
    return mode ? Give(mode, std::exchange(thread_capture_mode, *mode)) : CUDA_ERROR_INVALID_VALUE;
  });
}

CUDASIM_STREAM_FUNCTION(cuStreamGetCtx, (CUstream stream, CUcontext* out),
                        Give(out, ContextOf(stream)))
CUDASIM_STREAM_FUNCTION(cuStreamGetCtx_v2, (CUstream stream, CUcontext* out, CUgreenCtx* green),
                        GetBothContexts(stream, out, green))
CUDASIM_STREAM_FUNCTION(cuStreamGetDevice, (CUstream stream, CUdevice* out),
                        Give(out, OrdinalOf(GpuOf(ContextOf(stream)))))
CUDASIM_STREAM_FUNCTION(cuStreamGetFlags, (CUstream stream, unsigned* out),
                        Give(out, stream ? driver().streams.at(stream).flags : 0))
CUDASIM_STREAM_FUNCTION(cuStreamGetPriority, (CUstream stream, int* out), Give(out, 0))
CUDASIM_STREAM_FUNCTION(cuStreamQuery, (CUstream stream), SynchronizeStream(stream))
CUDASIM_STREAM_FUNCTION(cuStreamSynchronize, (CUstream stream), SynchronizeStream(stream))
CUDASIM_STREAM_FUNCTION(cuStreamBeginCapture, (CUstream stream),
                        BeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL))
CUDASIM_STREAM_FUNCTION(cuStreamBeginCapture_v2, (CUstream stream, CUstreamCaptureMode mode),
                        BeginCapture(stream, mode))
CUDASIM_STREAM_FUNCTION(cuStreamEndCapture, (CUstream stream, CUgraph* out),
                        EndCapture(stream, out))
CUDASIM_STREAM_FUNCTION(cuStreamIsCapturing, (CUstream stream, CUstreamCaptureStatus* out),
                        IsCapturing(stream, out))
