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

namespace {

thread_local LaunchShape pending_launch;

CUresult Launch(CUfunction kernel, const LaunchShape& shape, void** arguments) {
  const auto& [grid, block, shared_bytes, stream] = shape;
  return DRIVER(cuLaunchKernel)(kernel, grid.x, grid.y, grid.z, block.x, block.y, block.z,
                                shared_bytes, stream, arguments, nullptr);
}

CUresult OneBlock(int* blocks) {
  *blocks = 1;
  return CUDA_SUCCESS;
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
RUNTIME_WITH_CONTEXT(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, (int* blocks),
                     OneBlock(blocks))
RUNTIME_UNSUPPORTED(cudaFuncGetAttributes)

extern "C" {

CUresult cudaFuncSetAttribute() { return CUDA_SUCCESS; }

void* __cudaRegisterFatBinary(void* binary) { return binary; }
void __cudaRegisterFatBinaryEnd() {}
void __cudaUnregisterFatBinary() {}
void __cudaRegisterFunction() {}
void __cudaRegisterVar() {}
char __cudaInitModule() { return 1; }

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
