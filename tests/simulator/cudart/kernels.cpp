// What code from nvcc calls to register and launch its kernels, none of which runs.
#include "cudart/runtime.h"

namespace cudasim {

struct Extent {
  unsigned x, y, z;
};

// The start of cudaLaunchConfig_t.
struct LaunchShape {
  Extent grid;
  Extent block;
  size_t shared_bytes;
  CUstream stream;
};

// cudaFuncAttributes.
struct FunctionAttributes {
  size_t bytes[3] = {};
  int threads_per_block = 1024;
  int registers = 32;
  int ptx_version = 80;
  int binary_version = 80;
  int rest[26] = {};
};

namespace {

thread_local LaunchShape pending_launch;

CUresult Launch(CUfunction kernel, const LaunchShape& shape, void** arguments) {
  const auto& [grid, block, shared_bytes, stream] = shape;
  return DRIVER(cuLaunchKernel)(kernel, grid.x, grid.y, grid.z, block.x, block.y, block.z,
                                shared_bytes, stream, arguments, nullptr);
}

}  // namespace
}  // namespace cudasim

using namespace cudasim;

RUNTIME_WITH_CONTEXT(cudaLaunchKernel,
                     (CUfunction kernel, Extent grid, Extent block, void** arguments,
                      size_t shared_bytes, CUstream stream),
                     Launch(kernel, {grid, block, shared_bytes, stream}, arguments))
RUNTIME_WITH_CONTEXT(cudaLaunchKernelExC,
                     (const LaunchShape* shape, CUfunction kernel, void** arguments),
                     Launch(kernel, *shape, arguments))
RUNTIME_WITH_CONTEXT(cudaLaunchCooperativeKernel,
                     (CUfunction kernel, Extent grid, Extent block, void** arguments,
                      size_t shared_bytes, CUstream stream),
                     Launch(kernel, {grid, block, shared_bytes, stream}, arguments))
RUNTIME_WITH_CONTEXT(cudaOccupancyMaxActiveBlocksPerMultiprocessor, (int* out), Answer(out, 1))
RUNTIME_WITH_CONTEXT(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, (int* out),
                     Answer(out, 1))
RUNTIME_WITH_CONTEXT(cudaFuncGetAttributes, (FunctionAttributes * out), Answer(out, {}))

extern "C" {

CUresult cudaFuncSetAttribute() { return CUDA_SUCCESS; }

void* __cudaRegisterFatBinary(void* binary) { return binary; }
void __cudaRegisterFatBinaryEnd() {}
void __cudaUnregisterFatBinary() {}
void __cudaRegisterFunction() {}
void __cudaRegisterVar() {}
char __cudaInitModule() { return 1; }
CUresult __cudaGetKernel(CUfunction* out, CUfunction stub) { return Answer(out, stub); }
[[gnu::alias("cudaLaunchKernel")]] decltype(cudaLaunchKernel) __cudaLaunchKernel;

unsigned __cudaPushCallConfiguration(Extent grid, Extent block, size_t shared_bytes,
                                     CUstream stream) {
  pending_launch = {grid, block, shared_bytes, stream};
  return 0;
}

CUresult __cudaPopCallConfiguration(Extent* grid, Extent* block, size_t* shared_bytes,
                                    CUstream* stream) {
  *grid = pending_launch.grid;
  *block = pending_launch.block;
  *shared_bytes = pending_launch.shared_bytes;
  *stream = pending_launch.stream;
  return CUDA_SUCCESS;
}

}  // extern "C"
