// The bytes of a CUDA array's elements. The driver's padding is not visible to us.
#pragma once

#include <cstdint>

#include "driver/cuda_api.h"

namespace cudaclean::tracking {

uint64_t array_bytes(const CUDA_ARRAY3D_DESCRIPTOR& shape, unsigned levels);

// For every version of the 2D and 3D descriptors.
template <class Descriptor>
uint64_t array_bytes(const Descriptor* descriptor, unsigned levels = 1) {
  if (descriptor == nullptr) return 0;
  CUDA_ARRAY3D_DESCRIPTOR shape{descriptor->Width,  descriptor->Height,      0,
                                descriptor->Format, descriptor->NumChannels, 0};
  if constexpr (requires { descriptor->Depth; }) {
    shape.Depth = descriptor->Depth;
    shape.Flags = descriptor->Flags;
  }
  return array_bytes(shape, levels);
}

}  // namespace cudaclean::tracking
