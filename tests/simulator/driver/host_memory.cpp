// Pinned and registered host memory. Neither counts against a GPU.
#include <sys/mman.h>

#include "common/settings.h"
#include "driver/entry.h"

namespace cudasim {
namespace {

void* MapPinned(uint64_t bytes) {
  constexpr int kAccess = PROT_READ | PROT_WRITE;
  if (Setting("CUDASIM_PINNED") != "device") {
    return mmap(nullptr, bytes, kAccess, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  }
  // A description of its own has no lock, so this mapping keeps no memory charged.
  const Board& board = driver().account.board();
  const Descriptor file = board.OpenDevice("nvidiactl");
  const uint64_t page = getpagesize();
  const uint64_t span = (bytes + page - 1) / page * page;
  const off_t offset = page + board.state().pinned_end.fetch_add(span);
  // Unlike ftruncate(), a write cannot shrink the file under another process.
  if (pwrite(file.get(), "", 1, offset + span - 1) != 1) return MAP_FAILED;
  return mmap(nullptr, bytes, kAccess, MAP_SHARED, file.get(), offset);
}

void AddHostAllocation(Kind kind, void* memory, uint64_t bytes, unsigned flags) {
  driver().allocations[CUdeviceptr(memory)] = {.kind = kind,
                                               .bytes = bytes,
                                               .context = CurrentContext(),
                                               .charge = {GpuOf(CurrentContext())},
                                               .flags = flags};
}

CUresult AllocatePinned(void** out, uint64_t bytes, unsigned flags) {
  if (!out || flags > 7) return CUDA_ERROR_INVALID_VALUE;
  if (bytes == 0) return Give(out, nullptr);
  void* memory = bytes <= AddressSpace::kLargest ? MapPinned(bytes) : MAP_FAILED;
  if (memory == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
  AddHostAllocation(Kind::kPinned, memory, bytes, flags);
  return Give(out, memory);
}

CUresult Register(void* memory, uint64_t bytes, unsigned flags) {
  if (!memory || bytes == 0) return CUDA_ERROR_INVALID_VALUE;
  Allocations& all = driver().allocations;
  const auto start = CUdeviceptr(memory);
  if (FindRange(all, start) != all.end() ||
      all.lower_bound(start) != all.lower_bound(start + bytes)) {
    return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
  }
  AddHostAllocation(Kind::kRegistered, memory, bytes, flags);
  return CUDA_SUCCESS;
}

CUresult ReleaseHost(void* memory, Kind kind, CUresult if_unknown) {
  if (CUresult error = ForbidInCapture()) return error;
  const auto found = driver().allocations.find(CUdeviceptr(memory));
  if (found == driver().allocations.end() || found->second.kind != kind) return if_unknown;
  Release(found);
  return CUDA_SUCCESS;
}

const Allocation* FindHost(void* memory) {
  const auto found = FindRange(driver().allocations, CUdeviceptr(memory));
  if (found == driver().allocations.end()) return nullptr;
  const Kind kind = found->second.kind;
  return kind == Kind::kPinned || kind == Kind::kRegistered ? &found->second : nullptr;
}

}  // namespace
}  // namespace cudasim

using namespace cudasim;

CUresult cuMemHostAlloc(void** out, size_t bytes, unsigned flags) {
  return CallOutsideCapture(__func__, [&] { return AllocatePinned(out, bytes, flags); });
}

CUresult cuMemAllocHost_v2(void** out, size_t bytes) {
  return CallOutsideCapture(__func__, [&] { return AllocatePinned(out, bytes, 0); });
}

CUresult cuMemFreeHost(void* memory) {
  return Call(__func__, [&] {
    return ReleaseHost(memory, Kind::kPinned, memory ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS);
  });
}

CUresult cuMemHostRegister(void* memory, size_t bytes, unsigned flags) {
  return CallOutsideCapture(__func__, [&] { return Register(memory, bytes, flags); });
}

CUresult cuMemHostRegister_v2(void* memory, size_t bytes, unsigned flags) {
  return CallOutsideCapture(__func__, [&] { return Register(memory, bytes, flags); });
}

CUresult cuMemHostUnregister(void* memory) {
  return Call(__func__, [&] {
    return ReleaseHost(memory, Kind::kRegistered,
                       memory ? CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED : CUDA_ERROR_INVALID_VALUE);
  });
}

CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr* out, void* memory, unsigned) {
  return CallInContext(__func__, [&] {
    return FindHost(memory) ? Give(out, CUdeviceptr(memory)) : CUDA_ERROR_INVALID_VALUE;
  });
}

CUresult cuMemHostGetFlags(unsigned* flags, void* memory) {
  return CallInContext(__func__, [&] {
    const Allocation* allocation = FindHost(memory);
    return allocation ? Give(flags, allocation->flags) : CUDA_ERROR_INVALID_VALUE;
  });
}
