#include "tracking/array_size.h"

#include <gtest/gtest.h>

namespace cudaclean::tracking {
namespace {

uint64_t bits_per_texel(CUarray_format format, unsigned channels) {
  return array_bytes({64, 64, 0, format, channels, 0}, 1) * 8 / 64 / 64;
}

TEST(ArraySize, APlainFormatIsMultipliedByItsChannels) {
  EXPECT_EQ(bits_per_texel(CU_AD_FORMAT_SIGNED_INT8, 2), 16);
  EXPECT_EQ(bits_per_texel(CU_AD_FORMAT_HALF, 4), 64);
  EXPECT_EQ(bits_per_texel(CU_AD_FORMAT_FLOAT, 4), 128);
}

TEST(ArraySize, OtherFormatsFixTheirOwnChannels) {
  const std::pair<CUarray_format, uint64_t> formats[] = {{CU_AD_FORMAT_UNORM_INT8X1, 8},
                                                         {CU_AD_FORMAT_SNORM_INT8X4, 32},
                                                         {CU_AD_FORMAT_UNORM_INT16X2, 32},
                                                         {CU_AD_FORMAT_SNORM_INT16X4, 64},
                                                         {CU_AD_FORMAT_BC1_UNORM, 4},
                                                         {CU_AD_FORMAT_BC6H_SF16, 8},
                                                         {CU_AD_FORMAT_NV12, 12},
                                                         {CU_AD_FORMAT_P010, 24},
                                                         {CU_AD_FORMAT_Y444_PLANAR8, 24},
                                                         {CU_AD_FORMAT_Y444_PLANAR10, 48},
                                                         {CU_AD_FORMAT_YUV444_16bit_SemiPlanar, 48},
                                                         {CU_AD_FORMAT_Y416, 64}};
  for (const auto& [format, bits] : formats) {
    for (const unsigned channels : {1U, 3U, 4U}) {
      EXPECT_EQ(bits_per_texel(format, channels), bits) << format;
    }
  }
}

}  // namespace
}  // namespace cudaclean::tracking
