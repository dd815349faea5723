#include "tracking/array_size.h"

#include <algorithm>

namespace cudaclean::tracking {
namespace {

struct Element {
  uint64_t bits;
  uint64_t edge = 1;  // compressed formats store squares of 4 by 4 texels
};

Element element_of(CUarray_format format, uint64_t channels) {
  switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8: return {8 * channels};
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT: return {32 * channels};
    // The formats from here on fix their own number of channels.
    case CU_AD_FORMAT_BC1_UNORM:
    case CU_AD_FORMAT_BC1_UNORM_SRGB:
    case CU_AD_FORMAT_BC4_UNORM:
    case CU_AD_FORMAT_BC4_SNORM: return {64, 4};
    case CU_AD_FORMAT_BC2_UNORM ... CU_AD_FORMAT_BC3_UNORM_SRGB:
    case CU_AD_FORMAT_BC5_UNORM ... CU_AD_FORMAT_BC7_UNORM_SRGB: return {128, 4};
    case CU_AD_FORMAT_UNORM_INT8X1:
    case CU_AD_FORMAT_SNORM_INT8X1: return {8};
    case CU_AD_FORMAT_NV12: return {12};
    case CU_AD_FORMAT_UNORM_INT8X2:
    case CU_AD_FORMAT_SNORM_INT8X2:
    case CU_AD_FORMAT_UNORM_INT16X1:
    case CU_AD_FORMAT_SNORM_INT16X1:
    case CU_AD_FORMAT_NV16:
    case CU_AD_FORMAT_YUY2: return {16};
    case CU_AD_FORMAT_P010:
    case CU_AD_FORMAT_P016:
    case CU_AD_FORMAT_Y444_PLANAR8:
    case CU_AD_FORMAT_YUV444_8bit_SemiPlanar: return {24};
    case CU_AD_FORMAT_UNORM_INT8X4:
    case CU_AD_FORMAT_SNORM_INT8X4:
    case CU_AD_FORMAT_UNORM_INT16X2:
    case CU_AD_FORMAT_SNORM_INT16X2:
    case CU_AD_FORMAT_P210:
    case CU_AD_FORMAT_P216:
    case CU_AD_FORMAT_Y210:
    case CU_AD_FORMAT_Y216:
    case CU_AD_FORMAT_Y410:
    case CU_AD_FORMAT_AYUV:
    case CU_AD_FORMAT_UNORM_INT_101010_2: return {32};
    case CU_AD_FORMAT_Y444_PLANAR10:
    case CU_AD_FORMAT_YUV444_16bit_SemiPlanar: return {48};
    case CU_AD_FORMAT_UNORM_INT16X4:
    case CU_AD_FORMAT_SNORM_INT16X4:
    case CU_AD_FORMAT_Y416: return {64};
    default: return {16 * channels};
  }
}

}  // namespace

uint64_t array_bytes(const CUDA_ARRAY3D_DESCRIPTOR& shape, unsigned levels) {
  // These get their memory later, from handles that are counted on their own.
  if ((shape.Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING)) != 0) return 0;
  const bool layered = (shape.Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP)) != 0;
  const Element element = element_of(shape.Format, shape.NumChannels);
  const auto blocks = [&](uint64_t texels) { return (texels + element.edge - 1) / element.edge; };
  uint64_t bits = 0;
  for (unsigned level = 0; level < std::clamp(levels, 1U, 64U); ++level) {
    const auto halved = [level](uint64_t extent) { return std::max<uint64_t>(1, extent >> level); };
    const uint64_t depth = layered ? std::max<uint64_t>(1, shape.Depth) : halved(shape.Depth);
    bits += blocks(halved(shape.Width)) * blocks(halved(shape.Height)) * depth * element.bits;
    if (halved(std::max({shape.Width, shape.Height, layered ? 0 : shape.Depth})) == 1) break;
  }
  return bits / 8;
}

}  // namespace cudaclean::tracking
