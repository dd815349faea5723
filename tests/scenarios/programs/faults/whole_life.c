// Goes through each part of the shim once and prints what it sees. It ends by "exit" or "signal".
#include <sys/wait.h>

#include "lifecycle/lifecycle.h"

#define SHOW(call) show(#call, (int)(call))
static void show(const char* call, int result) { printf("%.24s %d\n", call, result); }

static int* pinned;

// Registered before cuInit, so it runs after the release.
static void read_pinned_late(void) { printf("at exit %d\n", *pinned); }

static void take_each_kind(void) {
  CUdeviceptr address = 0;
  size_t pitch = 0;
  SHOW(cuMemAllocPitch(&address, &pitch, 1000, 10, 4));
  SHOW(cuMemAllocManaged(&address, MIB, CU_MEM_ATTACH_GLOBAL));
  SHOW(cuMemFree(address));
  CUDA_ARRAY3D_DESCRIPTOR shape = {
      .Width = 16, .Height = 16, .Format = CU_AD_FORMAT_FLOAT, .NumChannels = 1};
  CUarray array = NULL;
  SHOW(cuArray3DCreate(&array, &shape));

  CUmemPoolProps where = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                          .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE}};
  CUmemoryPool pool = NULL;
  SHOW(cuMemPoolCreate(&pool, &where));
  SHOW(cuMemAllocFromPoolAsync(&address, MIB, pool, NULL));
  SHOW(cuMemFreeAsync(address, NULL));
  SHOW(cuMemPoolDestroy(pool));

  CUmemAllocationProp properties = {.type = where.allocType, .location = where.location};
  CUmemGenericAllocationHandle handle = 0;
  SHOW(cuMemCreate(&handle, 2 * MIB, &properties, 0));
  SHOW(cuMemAddressReserve(&address, 2 * MIB, 0, 0, 0));
  SHOW(cuMemMap(address, 2 * MIB, 0, handle, 0));
  SHOW(cuMemRelease(handle));
  SHOW(cuMemUnmap(address, 2 * MIB));
}

static void* use_second_gpu_and_stay(void* ready) {
  CUcontext second = NULL;
  SHOW(cuDevicePrimaryCtxRetain(&second, 1));
  SHOW(cuCtxSetCurrent(second));
  take(MIB);
  SHOW(cuDevicePrimaryCtxRelease(1));
  pthread_barrier_wait(ready);
  for (;;) report("woken", pause());
  return NULL;
}

static void fork_a_reader(void) {
  int status = 0;
  fflush(stdout);
  if (fork() == 0) {
    report("child reads", *pinned);
    _exit(3);
  }
  wait(&status);
  printf("child %d, then %d\n", status, waitpid(-1, NULL, WNOHANG));
}

int main(int argc, char** argv) {
  atexit(read_pinned_late);
  start_cuda();
  MUST(cuMemAllocHost((void**)&pinned, MIB));
  *pinned = 42;
  take_each_kind();
  pthread_barrier_t ready;
  pthread_t thread = 0;
  pthread_barrier_init(&ready, NULL, 2);
  pthread_create(&thread, NULL, use_second_gpu_and_stay, &ready);
  pthread_barrier_wait(&ready);
  for (int n = 0; n < 200; ++n) take(512);  // the ledger has to grow
  fork_a_reader();
  CUdeviceptr address = 0;
  SHOW(cuMemAlloc(&address, MIB << 20));
  SHOW(cuMemAlloc(&address, MIB));
  printf("next descriptor %d\n", dup(STDOUT_FILENO));
  fflush(stdout);
  fputs("buffered\n", stdout);
  if (argc > 1 && is(argv[1], "signal")) kill(getpid(), SIGTERM);
  return 7;
}
