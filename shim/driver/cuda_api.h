// cuda.h with every version of every function declared under its exported name.
#pragma once

#define __CUDA_API_VERSION_INTERNAL  // NOLINT(bugprone-reserved-identifier): NVIDIA's switch
#include <cuda.h>
