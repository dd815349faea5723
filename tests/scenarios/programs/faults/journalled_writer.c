// Usage: journalled_writer JOURNAL SEED PAUSE_US
// Threads allocate and free until the process is killed. Each allocation has a size of its own, and
// the journal's byte at that offset says how far it has come.
#include <fcntl.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include "lifecycle/lifecycle.h"

enum { kUnused, kAllocating, kLive, kFreeing, kFreed };
enum { kSizes = 1 << 18, kMostLive = 400 };

struct Held {
  CUdeviceptr address;
  size_t bytes;
};

static atomic_char* journal;
static atomic_size_t next_size = 1;
static atomic_uint next_seed;
static useconds_t pause_us;
static CUcontext context;

// Each depth is another stack.
static struct Held take_at_depth(int depth) {
  if (depth > 0) return take_at_depth(depth - 1);
  struct Held held = {.bytes = next_size++};
  while (held.bytes >= kSizes) pause();
  if (pause_us > 0 && held.bytes % 16 == 0) usleep(pause_us);
  journal[held.bytes] = kAllocating;
  held.address = take(held.bytes);
  journal[held.bytes] = kLive;
  return held;
}

static void* hoard(void* unused) {
  unsigned seed = next_seed++;
  struct Held held[kMostLive];
  MUST(cuCtxSetCurrent(context));
  for (int count = 0;;) {
    if (count == 0 || (count < kMostLive && rand_r(&seed) % 5 < 3)) {
      held[count++] = take_at_depth(rand_r(&seed) % 8);
      continue;
    }
    struct Held* chosen = &held[rand_r(&seed) % count];
    journal[chosen->bytes] = kFreeing;
    MUST(cuMemFree(chosen->address));
    journal[chosen->bytes] = kFreed;
    *chosen = held[--count];
  }
  return unused;
}

static void use_and_end_a_context(void) {
  CUcontext own = NULL;
  size_t sizes[4];
#if CUDA_VERSION >= 13000
  MUST(cuCtxCreate(&own, NULL, 0, 1));
#else
  MUST(cuCtxCreate(&own, 0, 1));
#endif
  for (int n = 0; n < 4; ++n) sizes[n] = take_at_depth(n).bytes;
  for (int n = 0; n < 4; ++n) journal[sizes[n]] = kFreeing;
  MUST(cuCtxDestroy(own));
  for (int n = 0; n < 4; ++n) journal[sizes[n]] = kFreed;
}

int main(int argc, char** argv) {
  const int file = argc == 4 ? open(argv[1], O_RDWR | O_CREAT | O_TRUNC, 0600) : -1;
  if (ftruncate(file, kSizes) != 0) return 2;
  journal = mmap(NULL, kSizes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  next_seed = (unsigned)atoi(argv[2]);
  pause_us = (useconds_t)atoi(argv[3]);
  say("starting");
  context = start_cuda();
  for (int n = 0; n < 3; ++n) start_thread(hoard);
  say("writing");
  for (;;) use_and_end_a_context();
}
