// Driver calls that Python code cannot make by itself.
#include <cuda.h>
#include <pthread.h>

static CUcontext context;

static void* allocate(void* bytes) {
  CUdeviceptr address = 0;
  cuCtxSetCurrent(context);
  cuMemAlloc(&address, *(size_t*)bytes);
  return NULL;
}

void allocate_in_native_thread(size_t bytes) {
  pthread_t thread;
  cuCtxGetCurrent(&context);
  pthread_create(&thread, NULL, allocate, &bytes);
  pthread_join(thread, NULL);
}

void churn_for_ever(CUcontext current) {
  cuCtxSetCurrent(current);
  for (;;) {
    CUdeviceptr address = 0;
    if (cuMemAlloc(&address, 1) == CUDA_SUCCESS) cuMemFree(address);
  }
}
