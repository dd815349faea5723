// The one list of the driver functions that we wrap. A row gives the export, its role, and its
// handler from hooks/handlers.h. The signature comes from cuda.h.
#pragma once

// clang-format off
#define CUDACLEAN_HOOKS(X)                                                         \
  X(cuInit,                         kStarts,  initialise)                          \
  X(cuGetProcAddress,               kLooksUp, look_up)                             \
  X(cuGetProcAddress_v2,            kLooksUp, look_up)                             \
  X(cuCtxCreate,                    kTakes,   create_context)                      \
  X(cuCtxCreate_v2,                 kTakes,   create_context)                      \
  X(cuCtxCreate_v3,                 kTakes,   create_context)                      \
  X(cuCtxCreate_v4,                 kTakes,   create_context)                      \
  X(cuCtxAttach,                    kTakes,   attach_context)                      \
  X(cuCtxDetach,                    kGives,   end_context<context_detached>)       \
  X(cuCtxDestroy,                   kGives,   end_context<context_destroyed>)      \
  X(cuCtxDestroy_v2,                kGives,   end_context<context_destroyed>)      \
  X(cuDevicePrimaryCtxRetain,       kTakes,   retain_primary)                      \
  X(cuDevicePrimaryCtxRelease,      kGives,   release_primary)                     \
  X(cuDevicePrimaryCtxRelease_v2,   kGives,   release_primary)                     \
  X(cuDevicePrimaryCtxReset,        kGives,   end_context<primary_reset>)          \
  X(cuDevicePrimaryCtxReset_v2,     kGives,   end_context<primary_reset>)          \
  X(cuGreenCtxCreate,               kTakes,   create_green)                        \
  X(cuGreenCtxDestroy,              kGives,   destroy_green)                       \
  X(cuDeviceTotalMem,               kTakes,   total_memory)                        \
  X(cuDeviceTotalMem_v2,            kTakes,   total_memory)                        \
  X(cuMemGetInfo,                   kTakes,   memory_info)                         \
  X(cuMemGetInfo_v2,                kTakes,   memory_info)                         \
  X(cuMemAlloc,                     kTakes,   linear<Kind::kDevice>)               \
  X(cuMemAlloc_v2,                  kTakes,   linear<Kind::kDevice>)               \
  X(cuMemAllocManaged,              kTakes,   linear<Kind::kManaged>)              \
  X(cuMemAllocPitch,                kTakes,   pitched)                             \
  X(cuMemAllocPitch_v2,             kTakes,   pitched)                             \
  X(cuMemFree,                      kGives,   free_from<Space::kDevicePointer>)    \
  X(cuMemFree_v2,                   kGives,   free_from<Space::kDevicePointer>)    \
  X(cuMemAllocAsync,                kTakes,   ordered<false>)                      \
  X(cuMemAllocAsync_ptsz,           kTakes,   ordered<true>)                       \
  X(cuMemAllocFromPoolAsync,        kTakes,   from_pool<false>)                    \
  X(cuMemAllocFromPoolAsync_ptsz,   kTakes,   from_pool<true>)                     \
  X(cuMemFreeAsync,                 kGives,   free_from<Space::kDevicePointer>)    \
  X(cuMemFreeAsync_ptsz,            kGives,   free_from<Space::kDevicePointer>)    \
  X(cuMemPoolCreate,                kTakes,   create_pool)                         \
  X(cuMemPoolDestroy,               kGives,   destroy_pool)                        \
  X(cuDeviceGetDefaultMemPool,      kTakes,   device_pool)                         \
  X(cuDeviceGetMemPool,             kTakes,   device_pool)                         \
  X(cuMemGetDefaultMemPool,         kTakes,   location_pool)                       \
  X(cuMemGetMemPool,                kTakes,   location_pool)                       \
  X(cuMemPoolImportPointer,         kTakes,   import_from_pool)                    \
  X(cuMemPoolExportToShareableHandle, kTakes, export_descriptor)                   \
  X(cuArrayCreate,                  kTakes,   array<Kind::kArray>)                 \
  X(cuArrayCreate_v2,               kTakes,   array<Kind::kArray>)                 \
  X(cuArray3DCreate,                kTakes,   array<Kind::kArray>)                 \
  X(cuArray3DCreate_v2,             kTakes,   array<Kind::kArray>)                 \
  X(cuArrayDestroy,                 kGives,   free_from<Space::kArray>)            \
  X(cuMipmappedArrayCreate,         kTakes,   array<Kind::kMipmappedArray>)        \
  X(cuMipmappedArrayDestroy,        kGives,   free_from<Space::kMipmap>)           \
  X(cuMemCreate,                    kTakes,   create_handle)                       \
  X(cuMemImportFromShareableHandle, kTakes,   import_handle)                       \
  X(cuMemExportToShareableHandle,   kTakes,   export_descriptor)                   \
  X(cuMemRetainAllocationHandle,    kTakes,   retain_handle)                       \
  X(cuMemRelease,                   kGives,   release_handle)                      \
  X(cuMemMap,                       kTakes,   map_handle)                          \
  X(cuMemUnmap,                     kGives,   unmap_range)                         \
  X(cuIpcGetMemHandle,              kTakes,   export_ipc)                          \
  X(cuIpcOpenMemHandle,             kTakes,   open_ipc)                            \
  X(cuIpcOpenMemHandle_v2,          kTakes,   open_ipc)                            \
  X(cuIpcCloseMemHandle,            kGives,   free_from<Space::kIpc>)              \
  X(cuMemAllocHost,                 kTakes,   linear<Kind::kPinned>)               \
  X(cuMemAllocHost_v2,              kTakes,   linear<Kind::kPinned>)               \
  X(cuMemHostAlloc,                 kTakes,   linear<Kind::kPinned>)               \
  X(cuMemFreeHost,                  kGives,   free_from<Space::kHostPointer>)      \
  X(cuMemHostRegister,              kTakes,   register_host)                       \
  X(cuMemHostRegister_v2,           kTakes,   register_host)                       \
  X(cuMemHostUnregister,            kGives,   free_from<Space::kRegistered>)
// clang-format on
