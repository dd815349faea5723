// cuBLASLt. There is one algorithm, which needs no workspace and does nothing.
#include <cstring>
#include <map>
#include <string>

#include "libraries/stand_in.h"

namespace {

constexpr int kNotSupported = 15;
constexpr size_t kHeuristicResultBytes = 96;

// XLA reads back what it set, so a descriptor keeps its attributes.
using Attributes = std::map<int, std::string>;

std::string BytesOf(int value) { return {reinterpret_cast<const char*>(&value), sizeof value}; }

void GetAttribute(Attributes& all, int key, char* out, size_t room, size_t* written) {
  std::memset(out, 0, room);
  all[key].copy(out, room);
  if (written) *written = room;
}

}  // namespace

#define KEEPS_ATTRIBUTES(kind)                                                                   \
  DOES(kind##Destroy, (Attributes * all), delete all)                                            \
  DOES(kind##SetAttribute, (Attributes * all, int key, const char* value, size_t bytes),         \
       (*all)[key].assign(value, bytes))                                                         \
  DOES(kind##GetAttribute, (Attributes * all, int key, char* out, size_t room, size_t* written), \
       GetAttribute(*all, key, out, room, written))

// The types are the first attributes of their descriptors.
DOES(cublasLtMatmulDescCreate, (Attributes * *out, int compute_type, int scale_type),
     *out = new Attributes{{0, BytesOf(compute_type)}, {1, BytesOf(scale_type)}})
DOES(cublasLtMatrixLayoutCreate, (Attributes * *out, int type),
     *out = new Attributes{{0, BytesOf(type)}})
DOES(cublasLtMatmulPreferenceCreate, (Attributes * *out), *out = new Attributes)
KEEPS_ATTRIBUTES(cublasLtMatmulDesc)
KEEPS_ATTRIBUTES(cublasLtMatrixLayout)
KEEPS_ATTRIBUTES(cublasLtMatmulPreference)

MAKES_HANDLES(cublasLtCreate, cublasLtDestroy)
DOES(cublasLtMatmulAlgoGetHeuristic,
     (Unread, Unread, Unread, Unread, Unread, Unread, Unread, int, void* results, int* count),
     std::memset(results, 0, kHeuristicResultBytes), *count = 1)
DOES_NOTHING(cublasLtMatmul)

extern "C" size_t cublasLtGetVersion() { return CUDASIM_MAJOR * 10000 + 9900; }

REFUSES(cublasLtMatmulAlgoCheck)
REFUSES(cublasLtMatmulAlgoConfigGetAttribute)
REFUSES(cublasLtMatmulAlgoConfigSetAttribute)
REFUSES(cublasLtMatmulAlgoInit)
