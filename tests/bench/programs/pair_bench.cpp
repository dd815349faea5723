#include <benchmark/benchmark.h>
#include <execinfo.h>

#include <thread>

#include "pairs.h"

namespace {

constexpr int kFrames = 30;
constexpr long kBatch = 1000;

// An iteration is one pair on each thread.
void pairs(benchmark::State& state, Pair pair) {
  std::thread([] {}).join();  // as with a real driver, so that glibc's locks are real
  use_gpu();
  void* frames[kFrames];
  const int to_add = kFrames - backtrace(frames, kFrames);
  while (state.KeepRunningBatch(kBatch)) make_pairs(pair, to_add, kBatch);
}

BENCHMARK_CAPTURE(pairs, device, kDevice)
    ->Iterations(300 * kBatch)
    ->UseRealTime()
    ->Threads(1)
    ->Threads(2);
BENCHMARK_CAPTURE(pairs, malloc, kMalloc)->Iterations(300 * kBatch)->UseRealTime();
BENCHMARK_CAPTURE(pairs, hash, kBareHash)->Iterations(300 * kBatch)->UseRealTime();

}  // namespace
