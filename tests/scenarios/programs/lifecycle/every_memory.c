// Takes each kind of device memory, frees none, and exits with 7 when told to.
#include "lifecycle.h"

static void take_ordered(void) {
  CUdeviceptr address = 0;
  MUST(cuMemAllocAsync(&address, MIB, NULL));
  CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                               .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE}};
  CUmemoryPool pool = NULL;
  cuuint64_t keep_all = ~(cuuint64_t)0;
  MUST(cuMemPoolCreate(&pool, &properties));
  MUST(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep_all));
  MUST(cuMemAllocFromPoolAsync(&address, MIB, pool, NULL));
  MUST(cuMemAllocFromPoolAsync(&address, MIB, pool, NULL));
  MUST(cuMemFreeAsync(address, NULL));
}

static void take_virtual(int keep_handle) {
  CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                    .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE}};
  CUmemGenericAllocationHandle handle = 0;
  CUdeviceptr address = 0;
  MUST(cuMemCreate(&handle, 2 * MIB, &properties, 0));
  MUST(cuMemAddressReserve(&address, 2 * MIB, 0, 0, 0));
  MUST(cuMemMap(address, 2 * MIB, 0, handle, 0));
  if (!keep_handle) MUST(cuMemRelease(handle));
}

static void take_arrays(void) {
  CUDA_ARRAY3D_DESCRIPTOR shape = {
      .Width = 256, .Height = 256, .Format = CU_AD_FORMAT_FLOAT, .NumChannels = 1};
  CUarray array = NULL;
  CUmipmappedArray mipmap = NULL;
  MUST(cuArray3DCreate(&array, &shape));
  MUST(cuMipmappedArrayCreate(&mipmap, &shape, 3));
}

int main(int argc, char** argv) {
  CUcontext context = start_cuda();
  CUdeviceptr address = take(MIB);
  size_t pitch = 0;
  void* pinned = NULL;
  MUST(cuDevicePrimaryCtxRetain(&context, 0));
  MUST(cuMemAllocPitch(&address, &pitch, 1000, 1000, 4));
  take_arrays();
  take_ordered();
  take_virtual(0);
  take_virtual(1);
  if (argc > 1 && is(argv[1], "pinned")) MUST(cuMemAllocHost(&pinned, MIB));
  if (argc > 1 && is(argv[1], "managed")) {
    MUST(cuMemAllocManaged(&address, MIB, CU_MEM_ATTACH_GLOBAL));
  }
#if CUDA_VERSION >= 13000
  MUST(cuCtxCreate(&context, NULL, 0, 1));
#else
  MUST(cuCtxCreate(&context, 0, 1));
#endif
  take(MIB);
  fork_idle_child();
  say("ready");
  wait_for_test();
  fputs("buffered", stdout);
  return 7;
}
