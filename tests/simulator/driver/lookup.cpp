// cuGetProcAddress. It works before cuInit, and gives our own functions whatever is preloaded.
#include "driver/entry.h"

namespace cudasim {
namespace {

struct Export {
  std::string_view name;
  int since;
  void* function;
};

const Export kExports[] = {
#define EXPORT(name, since) {#name, since, reinterpret_cast<void*>(&name)},
#include "driver/exports.inc"
#undef EXPORT
};

bool PerThread(const Export& entry) {
  return entry.name.ends_with("_ptsz") || entry.name.ends_with("_ptds");
}

// The newest version that the caller knows, in its per-thread form if it wants that and one exists.
CUdriverProcAddressQueryResult Look(std::string_view name, int version, cuuint64_t flags,
                                    void*& function) {
  const bool per_thread = flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
  const auto rank = [](const Export& entry) { return std::pair(PerThread(entry), entry.since); };
  const Export* best = nullptr;
  bool known = false;
  for (const Export& entry : kExports) {
    if (BaseName(entry.name) != name) continue;
    known = true;
    if (entry.since > version || (PerThread(entry) && !per_thread)) continue;
    if (!best || rank(entry) > rank(*best)) best = &entry;
  }
  function = best ? best->function : nullptr;
  if (best) return CU_GET_PROC_ADDRESS_SUCCESS;
  return known ? CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
}

CUresult GetProcAddress(const char* caller, const char* name, void** out, int version,
                        cuuint64_t flags, CUdriverProcAddressQueryResult* status) {
  if (const int error = Inject(caller, kNoGpu)) return CUresult(error);
  if (!name || !out || flags > CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM)
    return CUDA_ERROR_INVALID_VALUE;
  Give(status, Look(name, version, flags, *out));
  return CUDA_SUCCESS;
}

}  // namespace
}  // namespace cudasim

using namespace cudasim;

CUresult cuGetProcAddress(const char* name, void** out, int version, cuuint64_t flags) {
  const CUresult result = GetProcAddress(__func__, name, out, version, flags, nullptr);
  return CUresult(Trace(__func__, !result && !*out ? CUDA_ERROR_NOT_FOUND : result));
}

CUresult cuGetProcAddress_v2(const char* name, void** out, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult* status) {
  return CUresult(Trace(__func__, GetProcAddress(__func__, name, out, version, flags, status)));
}
