// Device memory shared between processes by handle.
#include <cstring>

#include "driver/entry.h"

namespace cudasim {
namespace {

struct IpcHandle {
  uint64_t magic;
  uint64_t share;
};

// Where this process has each share, whether it exported or imported it. Entries go stale.
std::map<std::pair<uint64_t, CUcontext>, CUdeviceptr>& SharedAddresses() {
  static auto* addresses = new std::map<std::pair<uint64_t, CUcontext>, CUdeviceptr>;
  return *addresses;
}

// Exports are filed under the null context.
Allocation* FindShared(uint64_t share, CUcontext context) {
  const CUdeviceptr* address = Find(SharedAddresses(), {share, context});
  Allocation* allocation = address ? Find(driver().allocations, *address) : nullptr;
  if (!allocation || allocation->charge.share != share) return nullptr;
  return !context || allocation->context == context ? allocation : nullptr;
}

CUresult OpenIpc(CUdeviceptr* out, const CUipcMemHandle& opaque) {
  IpcHandle handle;
  std::memcpy(&handle, &opaque, sizeof handle);
  if (!out || handle.magic != kMagic) return CUDA_ERROR_INVALID_VALUE;
  const CUcontext context = CurrentContext();
  if (FindShared(handle.share, nullptr)) return CUDA_ERROR_INVALID_CONTEXT;
  if (Allocation* opened = FindShared(handle.share, context)) {
    ++opened->opens;
    return Give(out, SharedAddresses()[{handle.share, context}]);
  }
  Charge charge;
  if (CUresult error = driver().account.Import(handle.share, charge)) return error;
  *out = AddDeviceAllocation({.kind = Kind::kImported,
                              .bytes = charge.bytes,
                              .context = context,
                              .charge = charge,
                              .opens = 1});
  SharedAddresses()[{handle.share, context}] = *out;
  return CUDA_SUCCESS;
}

}  // namespace
}  // namespace cudasim

using namespace cudasim;

CUresult cuIpcGetMemHandle(CUipcMemHandle* out, CUdeviceptr address) {
  return CallInContext(__func__, [&] {
    const auto found = FindRange(driver().allocations, address);
    if (!out || found == driver().allocations.end() || found->second.kind != Kind::kDevice) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    if (CUresult error = driver().account.Export(found->second.charge)) return error;
    const IpcHandle handle = {kMagic, found->second.charge.share};
    SharedAddresses()[{handle.share, nullptr}] = found->first;
    *out = {};
    std::memcpy(out, &handle, sizeof handle);
    return CUDA_SUCCESS;
  });
}

CUresult cuIpcOpenMemHandle(CUdeviceptr* out, CUipcMemHandle handle, unsigned) {
  return CallOutsideCapture(__func__, [&] { return OpenIpc(out, handle); });
}

CUresult cuIpcOpenMemHandle_v2(CUdeviceptr* out, CUipcMemHandle handle, unsigned) {
  return CallOutsideCapture(__func__, [&] { return OpenIpc(out, handle); });
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
  return CallOutsideCapture(__func__, [&] {
    const auto found = driver().allocations.find(address);
    if (found == driver().allocations.end() || found->second.kind != Kind::kImported) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    if (--found->second.opens == 0) Release(found);
    return CUDA_SUCCESS;
  });
}
