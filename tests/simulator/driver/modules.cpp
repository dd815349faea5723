// Modules and their functions. Any image loads, has every function, and takes no memory.
#include "driver/entry.h"

namespace cudasim {
namespace {

template <typename Handle>
CUresult GiveNew(Handle* out) {
  return Give(out, NewHandle<Handle>(0));
}

int FunctionAttribute(CUfunction_attribute which) {
  return which == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024 : 0;
}

CUresult GetGlobal(CUdeviceptr* address, size_t* bytes) {
  Give(address, driver().addresses.Take(Contents::kSmall));
  Give(bytes, Contents::kSmall);
  return CUDA_SUCCESS;
}

}  // namespace
}  // namespace cudasim

using namespace cudasim;

#define CUDASIM_FUNCTION(name, parameters, result)       \
  CUresult name parameters {                             \
    return CallInContext(#name, [&] { return result; }); \
  }

CUDASIM_FUNCTION(cuModuleLoad, (CUmodule * out, const char*), GiveNew(out))
CUDASIM_FUNCTION(cuModuleLoadData, (CUmodule * out, const void*), GiveNew(out))
CUDASIM_FUNCTION(cuModuleLoadDataEx, (CUmodule * out, const void*, unsigned, CUjit_option*, void**),
                 GiveNew(out))
CUDASIM_FUNCTION(cuModuleLoadFatBinary, (CUmodule * out, const void*), GiveNew(out))
CUDASIM_FUNCTION(cuModuleGetFunction, (CUfunction * out, CUmodule, const char*), GiveNew(out))
CUDASIM_FUNCTION(cuModuleGetGlobal_v2, (CUdeviceptr * out, size_t* bytes, CUmodule, const char*),
                 GetGlobal(out, bytes))
CUDASIM_FUNCTION(cuFuncGetAttribute, (int* out, CUfunction_attribute which, CUfunction),
                 Give(out, FunctionAttribute(which)))
CUDASIM_FUNCTION(cuFuncSetAttribute, (CUfunction, CUfunction_attribute, int), CUDA_SUCCESS)
CUDASIM_FUNCTION(cuFuncSetCacheConfig, (CUfunction, CUfunc_cache), CUDA_SUCCESS)
CUDASIM_FUNCTION(cuOccupancyMaxActiveBlocksPerMultiprocessor, (int* out, CUfunction, int, size_t),
                 Give(out, 1))
CUDASIM_FUNCTION(cuCtxGetLimit, (size_t * out, CUlimit), Give(out, 0))
CUDASIM_FUNCTION(cuCtxSetLimit, (CUlimit, size_t), CUDA_SUCCESS)

CUresult cuModuleUnload(CUmodule) { return Call(__func__, Succeed); }
