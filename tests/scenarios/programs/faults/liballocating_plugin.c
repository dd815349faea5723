// Allocates and frees while it is loaded and unloaded, so with the loader's lock held.
#include <cuda.h>

__attribute__((constructor, destructor)) static void allocate_and_free(void) {
  CUdeviceptr address = 0;
  if (cuMemAlloc(&address, 512) == CUDA_SUCCESS) cuMemFree(address);
}
