// Streams, events and graphs.
#include "cudart/runtime.h"

namespace cudasim {
namespace {

// A capture is known by its stream, and its graph is empty.
CUresult GetCaptureInfo(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                        CUgraph* graph, size_t* dependency_count) {
  if (id) *id = cuuint64_t(stream);
  if (graph) *graph = nullptr;
  if (dependency_count) *dependency_count = 0;
  return DRIVER(cuStreamIsCapturing)(stream, status);
}

}  // namespace
}  // namespace cudasim

using namespace cudasim;

RUNTIME_WITH_CONTEXT(cudaDeviceGetStreamPriorityRange, (int* least, int* greatest),
                     DRIVER(cuCtxGetStreamPriorityRange)(least, greatest))
RUNTIME_WITH_CONTEXT(cudaStreamCreate, (CUstream * out), DRIVER(cuStreamCreate)(out, 0))
RUNTIME_WITH_CONTEXT(cudaStreamCreateWithFlags, (CUstream * out, unsigned flags),
                     DRIVER(cuStreamCreate)(out, flags))
RUNTIME_WITH_CONTEXT(cudaStreamCreateWithPriority, (CUstream * out, unsigned flags, int priority),
                     DRIVER(cuStreamCreateWithPriority)(out, flags, priority))
RUNTIME_WITH_CONTEXT(cudaStreamDestroy, (CUstream stream), DRIVER(cuStreamDestroy)(stream))
RUNTIME_WITH_CONTEXT(cudaStreamGetPriority, (CUstream stream, int* out),
                     DRIVER(cuStreamGetPriority)(stream, out))
RUNTIME_WITH_CONTEXT(cudaStreamQuery, (CUstream stream), DRIVER(cuStreamQuery)(stream))
RUNTIME_WITH_CONTEXT(cudaStreamSynchronize, (CUstream stream), DRIVER(cuStreamSynchronize)(stream))
RUNTIME_WITH_CONTEXT(cudaStreamWaitEvent, (CUstream stream, CUevent event, unsigned flags),
                     DRIVER(cuStreamWaitEvent)(stream, event, flags))
RUNTIME_WITH_CONTEXT(cudaStreamGetFlags, (CUstream stream, unsigned* out),
                     DRIVER(cuStreamGetFlags)(stream, out))
RUNTIME_WITH_CONTEXT(cudaLaunchHostFunc, (CUstream stream, CUhostFn function, void* data),
                     DRIVER(cuLaunchHostFunc)(stream, function, data))
RUNTIME_WITH_CONTEXT(cudaStreamAddCallback,
                     (CUstream stream, CUstreamCallback function, void* data, unsigned flags),
                     DRIVER(cuStreamAddCallback)(stream, function, data, flags))

RUNTIME_WITH_CONTEXT(cudaEventElapsedTime, (float* out, CUevent start, CUevent end),
                     DRIVER(cuEventElapsedTime)(out, start, end))
RUNTIME_WITH_CONTEXT(cudaEventCreate, (CUevent * out), DRIVER(cuEventCreate)(out, 0))
RUNTIME_WITH_CONTEXT(cudaEventCreateWithFlags, (CUevent * out, unsigned flags),
                     DRIVER(cuEventCreate)(out, flags))
RUNTIME_WITH_CONTEXT(cudaEventDestroy, (CUevent event), DRIVER(cuEventDestroy)(event))
RUNTIME_WITH_CONTEXT(cudaEventQuery, (CUevent event), DRIVER(cuEventQuery)(event))
RUNTIME_WITH_CONTEXT(cudaEventSynchronize, (CUevent event), DRIVER(cuEventSynchronize)(event))
RUNTIME_WITH_CONTEXT(cudaEventRecord, (CUevent event, CUstream stream),
                     DRIVER(cuEventRecord)(event, stream))
RUNTIME_WITH_CONTEXT(cudaEventRecordWithFlags, (CUevent event, CUstream stream, unsigned),
                     DRIVER(cuEventRecord)(event, stream))

RUNTIME_WITH_CONTEXT(cudaThreadExchangeStreamCaptureMode, (CUstreamCaptureMode * mode),
                     DRIVER(cuThreadExchangeStreamCaptureMode)(mode))
RUNTIME_WITH_CONTEXT(cudaStreamBeginCapture, (CUstream stream, CUstreamCaptureMode mode),
                     DRIVER(cuStreamBeginCapture)(stream, mode))
RUNTIME_WITH_CONTEXT(cudaStreamEndCapture, (CUstream stream, CUgraph* out),
                     DRIVER(cuStreamEndCapture)(stream, out))
RUNTIME_WITH_CONTEXT(cudaStreamIsCapturing, (CUstream stream, CUstreamCaptureStatus* out),
                     DRIVER(cuStreamIsCapturing)(stream, out))
#if CUDASIM_MAJOR == 13
RUNTIME_WITH_CONTEXT(cudaStreamGetCaptureInfo,
                     (CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                      CUgraph* graph, const CUgraphNode**, const CUgraphEdgeData**, size_t* count),
                     GetCaptureInfo(stream, status, id, graph, count))
#else
RUNTIME_WITH_CONTEXT(cudaStreamGetCaptureInfo_v2,
                     (CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                      CUgraph* graph, const CUgraphNode**, size_t* count),
                     GetCaptureInfo(stream, status, id, graph, count))
#endif
// PyTorch warns of a graph with no node.
RUNTIME_WITH_CONTEXT(cudaGraphGetNodes, (CUgraph, CUgraphNode*, size_t* count), Answer(count, 1))
RUNTIME_WITH_CONTEXT(cudaGraphInstantiate, (CUgraphExec * out, CUgraph graph, cuuint64_t flags),
                     DRIVER(cuGraphInstantiateWithFlags)(out, graph, flags))
RUNTIME_WITH_CONTEXT(cudaGraphInstantiateWithFlags,
                     (CUgraphExec * out, CUgraph graph, cuuint64_t flags),
                     DRIVER(cuGraphInstantiateWithFlags)(out, graph, flags))
RUNTIME_WITH_CONTEXT(cudaGraphLaunch, (CUgraphExec graph, CUstream stream),
                     DRIVER(cuGraphLaunch)(graph, stream))
RUNTIME_WITH_CONTEXT(cudaGraphDestroy, (CUgraph graph), DRIVER(cuGraphDestroy)(graph))
RUNTIME_WITH_CONTEXT(cudaGraphExecDestroy, (CUgraphExec graph), DRIVER(cuGraphExecDestroy)(graph))
