// cuSOLVER solves nothing. TensorFlow uses no GPU unless it loads, and NVIDIA's needs all of
// cuBLAS.
#include "libraries/stand_in.h"

namespace {
constexpr int kNotSupported = 9;
}  // namespace

REFUSES(cusolverDnCreate)
