// runtime_steps BYTES: runs a kernel on a new buffer in each step, and leaks BYTES if that is not
// 0.
#include <cstdio>
#include <cstdlib>

namespace {

constexpr int kThreads = 256, kBlocks = 1024;

__global__ void Fill(float* values, float value) {
  values[blockIdx.x * blockDim.x + threadIdx.x] = value;
}

void Require(cudaError_t error) {
  if (error == cudaSuccess) return;
  std::fprintf(stderr, "%s: %s\n", cudaGetErrorName(error), cudaGetErrorString(error));
  std::exit(4);
}

}  // namespace

int main(int count, char** words) {
  const size_t leak = count > 1 ? std::strtoull(words[1], nullptr, 10) : 0;
  for (int step = 0; step < 200; ++step) {
    float* values = nullptr;
    Require(cudaMalloc(&values, kBlocks * kThreads * sizeof(float)));
    Fill<<<kBlocks, kThreads>>>(values, step);
    Require(cudaGetLastError());
    Require(cudaFree(values));
  }
  void* lost = nullptr;
  if (leak > 0) Require(cudaMalloc(&lost, leak));  // guilty
  Require(cudaDeviceSynchronize());
}
