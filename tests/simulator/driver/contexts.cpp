// Created, primary and green contexts, and each thread's stack of current ones.
#include "driver/entry.h"

namespace cudasim {
namespace {

// Plain data, since a thread's destructors run before the exit handlers that still call us.
constexpr int kMaxDepth = 64;
thread_local CUcontext context_stack[kMaxDepth];
thread_local int context_depth = 0;

// A green context's handle is its primary's, with a number above it. So the primary is
// found without the mutex.
constexpr int kGreenShift = 44;

CUcontext Owner(CUcontext handle) {
  return CUcontext(uintptr_t(handle) & ((uintptr_t{1} << kGreenShift) - 1));
}

CUcontext TopOfStack() { return context_depth ? context_stack[context_depth - 1] : nullptr; }

bool Exists(CUcontext handle) {
  return driver().contexts.contains(handle) || driver().greens.contains(handle);
}

CUresult Push(CUcontext handle) {
  if (context_depth == kMaxDepth) return CUDA_ERROR_OUT_OF_MEMORY;
  context_stack[context_depth++] = handle;
  return CUDA_SUCCESS;
}

CUresult Activate(Context& context) {
  if (context.active) return CUDA_SUCCESS;
  if (CUresult error = StartServiceThread()) return error;
  if (CUresult error = driver().account.AddContext(context.gpu)) return error;
  context.active = true;
  return CUDA_SUCCESS;
}

// Frees what the context owns, which is neither pooled memory nor that of cuMemCreate.
void Deactivate(CUcontext handle) {
  Driver& state = driver();
  Context& context = state.contexts.at(handle);
  if (!context.active) return;
  WaitForServiceThread();
  for (auto it = state.allocations.begin(); it != state.allocations.end();) {
    it = it->second.context == handle ? Release(it) : std::next(it);
  }
  std::erase_if(state.arrays, [&](const auto& entry) {
    if (entry.second.context == handle) state.account.Return(entry.second.charge);
    return entry.second.context == handle;
  });
  std::erase_if(state.streams, [&](const auto& entry) { return entry.second.context == handle; });
  std::erase_if(state.capturing, [&](CUstream stream) { return !state.streams.contains(stream); });
  std::erase_if(state.events, [&](const auto& entry) { return entry.second == handle; });
  state.account.RemoveContext(context.gpu);
  context.active = false;
}

CUresult CreateContext(const char* name, CUcontext* out, unsigned flags, CUdevice ordinal) {
  return CallOnDevice(name, ordinal, [&](Device& device) {
    if (!out || (flags & ~CU_CTX_FLAGS_MASK)) return CUDA_ERROR_INVALID_VALUE;
    if (context_depth == kMaxDepth) return CUDA_ERROR_OUT_OF_MEMORY;
    Context context = {.gpu = device.gpu, .flags = flags, .references = 1};
    if (CUresult error = Activate(context)) return error;
    *out = NewHandle<CUcontext>(device.gpu);
    driver().contexts[*out] = context;
    return Push(*out);
  });
}

CUresult Destroy(CUcontext handle) {
  if (!handle) return CUDA_ERROR_INVALID_VALUE;
  const Context* context = Find(driver().contexts, handle);
  if (!context || context->primary || !context->active) return CUDA_ERROR_INVALID_CONTEXT;
  Deactivate(handle);
  if (CurrentContext() == handle) --context_depth;
  return CUDA_SUCCESS;
}

CUresult PushCurrent(CUcontext handle) {
  if (!handle) return CUDA_ERROR_INVALID_VALUE;
  return Exists(handle) ? Push(handle) : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult PopCurrent(CUcontext* out) {
  if (context_depth == 0) return CUDA_ERROR_INVALID_CONTEXT;
  Give(out, context_stack[--context_depth]);
  return CUDA_SUCCESS;
}

// A primary context keeps its handle through releases and resets.
Context& Primary(Device& device) {
  if (!device.primary) {
    device.primary = NewHandle<CUcontext>(device.gpu);
    driver().contexts[device.primary] = {.gpu = device.gpu, .primary = true};
  }
  return driver().contexts.at(device.primary);
}

CUresult ReleasePrimary(Device& device) {
  Context& context = Primary(device);
  if (context.references == 0) return CUDA_ERROR_INVALID_CONTEXT;
  if (--context.references == 0) Deactivate(device.primary);
  return CUDA_SUCCESS;
}

// A reset does not release: the count stays, and the next retain revives the context.
CUresult ResetPrimary(Device& device) {
  Primary(device).flags = 0;
  Deactivate(device.primary);
  return CUDA_SUCCESS;
}

CUresult SetPrimaryFlags(const char* name, CUdevice ordinal, unsigned flags) {
  return CallOnDevice(name, ordinal,
                      [&](Device& device) { return Give(&Primary(device).flags, flags); });
}

}  // namespace

CUcontext CurrentContext() { return Owner(TopOfStack()); }

int GpuOf(CUcontext handle) { return handle ? int(uintptr_t(handle) >> 4 & 15) : kNoGpu; }

CUresult CheckContext(CUcontext handle) {
  const Context* context = Find(driver().contexts, Owner(handle));
  if (!context) return CUDA_ERROR_INVALID_CONTEXT;
  return context->active ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

}  // namespace cudasim

using namespace cudasim;

CUresult cuCtxCreate(CUcontext* out, unsigned flags, CUdevice ordinal) {
  return CreateContext(__func__, out, flags, ordinal);
}
CUresult cuCtxCreate_v2(CUcontext* out, unsigned flags, CUdevice ordinal) {
  return CreateContext(__func__, out, flags, ordinal);
}
CUresult cuCtxCreate_v3(CUcontext* out, CUexecAffinityParam*, int, unsigned flags,
                        CUdevice ordinal) {
  return CreateContext(__func__, out, flags, ordinal);
}
CUresult cuCtxCreate_v4(CUcontext* out, CUctxCreateParams*, unsigned flags, CUdevice ordinal) {
  return CreateContext(__func__, out, flags, ordinal);
}

CUresult cuCtxDestroy(CUcontext handle) {
  return CallOn(__func__, handle, [&] { return Destroy(handle); });
}
CUresult cuCtxDestroy_v2(CUcontext handle) {
  return CallOn(__func__, handle, [&] { return Destroy(handle); });
}

CUresult cuCtxAttach(CUcontext* out, unsigned flags) {
  return CallInContext(__func__, [&] {
    if (!out || flags != 0) return CUDA_ERROR_INVALID_VALUE;
    ++driver().contexts.at(CurrentContext()).references;
    return Give(out, CurrentContext());
  });
}

CUresult cuCtxDetach(CUcontext handle) {
  return CallInContext(__func__, [&] {
    if (handle != CurrentContext()) return CUDA_ERROR_INVALID_CONTEXT;
    int& references = driver().contexts.at(handle).references;
    if (references == 1) return Destroy(handle);
    --references;
    return CUDA_SUCCESS;
  });
}

CUresult cuCtxPushCurrent(CUcontext handle) {
  return CallOn(__func__, handle, [&] { return PushCurrent(handle); });
}
CUresult cuCtxPushCurrent_v2(CUcontext handle) {
  return CallOn(__func__, handle, [&] { return PushCurrent(handle); });
}
CUresult cuCtxPopCurrent(CUcontext* out) {
  return Call(__func__, [&] { return PopCurrent(out); });
}
CUresult cuCtxPopCurrent_v2(CUcontext* out) {
  return Call(__func__, [&] { return PopCurrent(out); });
}

CUresult cuCtxSetCurrent(CUcontext handle) {
  return CallOn(__func__, handle, [&] {
    if (handle && !Exists(handle)) return CUDA_ERROR_INVALID_CONTEXT;
    PopCurrent(nullptr);
    return handle ? Push(handle) : CUDA_SUCCESS;
  });
}

CUresult cuCtxGetCurrent(CUcontext* out) {
  return Call(__func__, [&] { return Give(out, TopOfStack()); });
}

CUresult cuCtxGetDevice(CUdevice* out) {
  return CallInContext(__func__, [&] { return Give(out, OrdinalOf(GpuOf(CurrentContext()))); });
}

CUresult cuCtxGetDevice_v2(CUdevice* out, CUcontext handle) {
  if (!handle) handle = CurrentContext();
  return CallOn(__func__, handle, [&] {
    if (CUresult error = CheckContext(handle)) return error;
    return Give(out, OrdinalOf(GpuOf(handle)));
  });
}

CUresult cuCtxGetFlags(unsigned* flags) {
  return CallInContext(__func__,
                       [&] { return Give(flags, driver().contexts.at(CurrentContext()).flags); });
}

CUresult cuCtxGetApiVersion(CUcontext handle, unsigned* version) {
  return Call(__func__, [&] {
    if (CUresult error = CheckContext(handle ? handle : CurrentContext())) return error;
    return Give(version, 3020);
  });
}

CUresult cuCtxGetStreamPriorityRange(int* least, int* greatest) {
  return CallInContext(__func__, [&] {
    Give(least, 0);
    Give(greatest, -5);
    return CUDA_SUCCESS;
  });
}

CUresult cuCtxSynchronize() {
  return Call(__func__, [] { return SynchronizeContext(CurrentContext()); });
}

CUresult cuCtxSynchronize_v2(CUcontext handle) {
  if (!handle) handle = CurrentContext();
  return CallOn(__func__, handle, [&] { return SynchronizeContext(handle); });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* out, CUdevice ordinal) {
  return CallOnDevice(__func__, ordinal, [&](Device& device) {
    if (!out) return CUDA_ERROR_INVALID_VALUE;
    if (CUresult error = Activate(Primary(device))) return error;
    ++Primary(device).references;
    return Give(out, device.primary);
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice ordinal) {
  return CallOnDevice(__func__, ordinal, ReleasePrimary);
}
CUresult cuDevicePrimaryCtxRelease_v2(CUdevice ordinal) {
  return CallOnDevice(__func__, ordinal, ReleasePrimary);
}
CUresult cuDevicePrimaryCtxReset(CUdevice ordinal) {
  return CallOnDevice(__func__, ordinal, ResetPrimary);
}
CUresult cuDevicePrimaryCtxReset_v2(CUdevice ordinal) {
  return CallOnDevice(__func__, ordinal, ResetPrimary);
}
CUresult cuDevicePrimaryCtxSetFlags(CUdevice ordinal, unsigned flags) {
  return SetPrimaryFlags(__func__, ordinal, flags);
}
CUresult cuDevicePrimaryCtxSetFlags_v2(CUdevice ordinal, unsigned flags) {
  return SetPrimaryFlags(__func__, ordinal, flags);
}

CUresult cuDevicePrimaryCtxGetState(CUdevice ordinal, unsigned* flags, int* active) {
  return CallOnDevice(__func__, ordinal, [&](Device& device) {
    if (CUresult error = Give(flags, Primary(device).flags)) return error;
    return Give(active, Primary(device).active);
  });
}

// The resources are not looked at: there are no multiprocessors to divide.
CUresult cuGreenCtxCreate(CUgreenCtx* out, CUdevResourceDesc, CUdevice ordinal, unsigned flags) {
  return CallOnDevice(__func__, ordinal, [&](Device& device) {
    if (!out || flags != CU_GREEN_CTX_DEFAULT_STREAM) return CUDA_ERROR_INVALID_VALUE;
    if (CUresult error = Activate(Primary(device))) return error;
    ++Primary(device).references;
    static uintptr_t made = 0;
    *out = CUgreenCtx(++made << kGreenShift | uintptr_t(device.primary));
    driver().greens.insert(CUcontext(*out));
    return CUDA_SUCCESS;
  });
}

CUresult cuCtxFromGreenCtx(CUcontext* out, CUgreenCtx green) {
  const auto handle = CUcontext(green);
  return CallOn(__func__, handle, [&] {
    return driver().greens.contains(handle) ? Give(out, handle) : CUDA_ERROR_INVALID_CONTEXT;
  });
}

CUresult cuGreenCtxDestroy(CUgreenCtx green) {
  const auto handle = CUcontext(green);
  return CallOn(__func__, handle, [&] {
    if (driver().greens.erase(handle) == 0) return CUDA_ERROR_INVALID_CONTEXT;
    return ReleasePrimary(*FindDevice(OrdinalOf(GpuOf(handle))));
  });
}
