// cuda.h, with every version of each function declared under the name that the driver exports.
#pragma once

#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>
