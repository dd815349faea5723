// cuBLAS. Products succeed, and leave their results as they were.
#include "libraries/stand_in.h"

namespace {

constexpr int kNotSupported = 15;
constexpr int kVersion[] = {CUDASIM_MAJOR, 99, 0};  // Newer than any that a caller asks for.

struct Handle {
  void* stream = nullptr;
  int math_mode = 0;
  int pointer_mode = 0;
};

}  // namespace

DOES(cublasCreate_v2, (Handle * *out), *out = new Handle)
DOES(cublasDestroy_v2, (Handle * handle), delete handle)
DOES(cublasSetStream_v2, (Handle * handle, void* stream), handle->stream = stream)
DOES(cublasGetStream_v2, (Handle * handle, void** out), *out = handle->stream)
DOES(cublasSetMathMode, (Handle * handle, int mode), handle->math_mode = mode)
DOES(cublasGetMathMode, (Handle * handle, int* out), *out = handle->math_mode)
DOES(cublasSetPointerMode_v2, (Handle * handle, int mode), handle->pointer_mode = mode)
DOES(cublasGetPointerMode_v2, (Handle * handle, int* out), *out = handle->pointer_mode)
DOES(cublasGetProperty, (int which, int* out), *out = kVersion[which])
DOES(cublasGetVersion_v2, (Unread, int* out), *out = kVersion[0] * 10000 + kVersion[1] * 100)
DOES_NOTHING(cublasSetWorkspace_v2)
DOES_NOTHING(cublasSetSmCountTarget)

extern "C" const char* cublasGetStatusString() { return "not simulated"; }

#define OF_EACH_TYPE(does, name) \
  does(cublasS##name) does(cublasD##name) does(cublasC##name) does(cublasZ##name)

OF_EACH_TYPE(DOES_NOTHING, gemm_v2)
OF_EACH_TYPE(DOES_NOTHING, gemmBatched)
OF_EACH_TYPE(DOES_NOTHING, gemmStridedBatched)
OF_EACH_TYPE(DOES_NOTHING, gemv_v2)
OF_EACH_TYPE(DOES_NOTHING, trsm_v2)
OF_EACH_TYPE(DOES_NOTHING, trsmBatched)
DOES_NOTHING(cublasSgemmEx)
DOES_NOTHING(cublasGemmEx)
DOES_NOTHING(cublasGemmBatchedEx)
DOES_NOTHING(cublasGemmStridedBatchedEx)
DOES_NOTHING(cublasSdot_v2)
DOES_NOTHING(cublasDdot_v2)
DOES_NOTHING(cublasCdotc_v2)
DOES_NOTHING(cublasCdotu_v2)
DOES_NOTHING(cublasZdotc_v2)
DOES_NOTHING(cublasZdotu_v2)
DOES_NOTHING(cublasDotEx)

// Their callers read back how the factorisation went.
OF_EACH_TYPE(REFUSES, gelsBatched)
OF_EACH_TYPE(REFUSES, geqrfBatched)
OF_EACH_TYPE(REFUSES, getrfBatched)
OF_EACH_TYPE(REFUSES, getrsBatched)
