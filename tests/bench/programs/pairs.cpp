#include "pairs.h"

#include <cuda.h>

#include <cstdlib>
#include <ctime>
#include <mutex>
#include <unordered_map>

namespace {

void bare_hash_pair() {
  static std::mutex mutex;
  static std::unordered_map<uint64_t, timespec> live;
  timespec now{};
  clock_gettime(CLOCK_BOOTTIME, &now);
  {
    const std::lock_guard lock(mutex);
    live.emplace(4096, now);
  }
  const std::lock_guard lock(mutex);
  live.erase(4096);
}

}  // namespace

[[gnu::noinline]] void make_pairs(Pair pair, int frames, long count) {  // NOLINT(misc-no-recursion)
  if (frames > 1) {
    make_pairs(pair, frames - 1, count);
    asm volatile("");  // keeps the frame
    return;
  }
  for (; count > 0; --count) {
    if (pair == kDevice) {
      CUdeviceptr address = 0;
      cuMemAlloc(&address, 512);
      cuMemFree(address);
    } else if (pair == kMalloc) {
      void* volatile address = std::malloc(512);
      std::free(address);
    } else {
      bare_hash_pair();
    }
  }
}

void use_gpu() {
  CUcontext context = nullptr;
  cuInit(0);
  cuDevicePrimaryCtxRetain(&context, 0);
  cuCtxSetCurrent(context);
}
