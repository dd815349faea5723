// The pools that keep the driver's memory for reuse: one row each, for the shim and the tools.
#pragma once

#include <cstdint>
#include <string_view>

namespace cudaclean {

// A row's index, which tensor files store. New ones go at the end, and there is room for eight.
enum class Framework : uint8_t { kPyTorch, kTensorFlow, kJax, kCuPy, kReported, kNumba, kNvidia };

// Lists are separated by spaces.
struct PoolRow {
  const char* name;
  std::string_view libraries{};  // how the names of its shared libraries start
  std::string_view packages{};   // its installed Python packages
  std::string_view generated{};  // how the names of the files and folders that it writes start
  // It puts many tensors into one of the driver's allocations, so those tell little of a leak.
  bool has_blocks = false;
  const char* to_see_blocks =
      "Have its allocator call cudaclean_pool_block()";  // what to do if they were not seen
  const char* against_fragments = nullptr;               // NAME=value
  bool has_keepers = false;                              // the search for keepers knows its arrays
};

inline constexpr PoolRow kPools[] = {
    {.name = "PyTorch",
     .libraries = "libc10 libtorch. libtorch_cpu libtorch_cuda libtorch_python libtorch_global",
     .packages = "torch",
     .generated = "torchinductor_ <eval_with_key>",
     .has_blocks = true,
     .to_see_blocks = "Use PyTorch's own allocator, or have yours call cudaclean_pool_block()",
     .against_fragments = "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True",
     .has_keepers = true},
    {.name = "TensorFlow",
     .libraries = "libtensorflow",
     .packages = "tensorflow",
     .generated = "__autograph_generated_",
     .has_blocks = true,
     .to_see_blocks = "Set TF_GPU_ALLOCATOR=cuda_malloc_async",
     .against_fragments = "TF_GPU_ALLOCATOR=cuda_malloc_async"},
    {.name = "JAX",
     .libraries = "xla_cuda_plugin",
     .packages = "jax jaxlib jax_plugins",
     .has_blocks = true,
     .to_see_blocks = "Set XLA_PYTHON_CLIENT_ALLOCATOR=cuda_async"},
    {.name = "CuPy",
     .packages = "cupy cupyx",
     .has_blocks = true,
     .to_see_blocks = "Set CUDACLEAN_CUPY=on, and use a cupy.cuda.MemoryPool",
     .has_keepers = true},
    {.name = "another pool"},  // any that calls cudaclean_pool_block() under a name of its own
    {.name = "Numba", .packages = "numba numba_cuda"},
    {.name = "NVIDIA's libraries",
     .libraries = "libcublas libcudnn libcufft libcurand libcusolver libcusparse libcutensor "
                  "libcufile libcupti libnccl libnvshmem libnvinfer libnvjpeg libnpp"},
};

constexpr const PoolRow& row_of(Framework framework) {
  return kPools[static_cast<size_t>(framework)];
}
constexpr uint8_t bit_of(Framework framework) { return 1U << static_cast<unsigned>(framework); }

}  // namespace cudaclean
