// Arrays and mipmapped arrays, charged for their elements with no padding.
#include "driver/entry.h"

namespace cudasim {
namespace {

uint64_t ChannelBytes(CUarray_format format) {
  switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8: return 1;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF: return 2;
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT: return 4;
    default: return 0;
  }
}

bool ValidShape(const CUDA_ARRAY3D_DESCRIPTOR& shape) {
  const unsigned channels = shape.NumChannels;
  return ChannelBytes(shape.Format) && (channels == 1 || channels == 2 || channels == 4) &&
         shape.Width > 0 && shape.Width <= 131072 && shape.Height <= 65536 && shape.Depth <= 16384;
}

uint64_t ArrayBytes(const CUDA_ARRAY3D_DESCRIPTOR& shape, unsigned levels) {
  if (shape.Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING)) return 0;
  const bool layered = shape.Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP);
  const unsigned most_levels =
      std::bit_width(shape.Width | shape.Height | (layered ? 0 : shape.Depth));
  uint64_t elements = 0;
  for (unsigned level = 0; level < std::min(std::max(levels, 1u), most_levels); ++level) {
    const auto at_least_one = [](uint64_t extent) { return extent ? extent : 1; };
    elements += at_least_one(shape.Width >> level) * at_least_one(shape.Height >> level) *
                at_least_one(layered ? shape.Depth : shape.Depth >> level);
  }
  return elements * shape.NumChannels * ChannelBytes(shape.Format);
}

template <typename Handle>
CUresult CreateArray(Handle* out, const CUDA_ARRAY3D_DESCRIPTOR* shape, unsigned levels) {
  if (!out || !shape || !ValidShape(*shape)) return CUDA_ERROR_INVALID_VALUE;
  const Charge charge = {GpuOf(CurrentContext()), ArrayBytes(*shape, levels)};
  if (CUresult error = driver().account.Take(charge)) return error;
  *out = NewHandle<Handle>(charge.gpu);
  driver().arrays[*out] = {CurrentContext(), charge, *shape,
                           std::is_same_v<Handle, CUmipmappedArray>};
  return CUDA_SUCCESS;
}

CUresult DestroyArray(const void* handle, bool mipmapped) {
  if (CUresult error = ForbidInCapture()) return error;
  const Array* array = Find(driver().arrays, handle);
  if (!array || array->mipmapped != mipmapped) return CUDA_ERROR_INVALID_HANDLE;
  driver().account.Return(array->charge);
  driver().arrays.erase(handle);
  return CUDA_SUCCESS;
}

}  // namespace
}  // namespace cudasim

using namespace cudasim;

CUresult cuArrayCreate_v2(CUarray* out, const CUDA_ARRAY_DESCRIPTOR* flat) {
  return CallOutsideCapture(__func__, [&] {
    if (!flat) return CUDA_ERROR_INVALID_VALUE;
    const CUDA_ARRAY3D_DESCRIPTOR shape = {flat->Width,  flat->Height,      0,
                                           flat->Format, flat->NumChannels, 0};
    return CreateArray(out, &shape, 1);
  });
}

CUresult cuArray3DCreate_v2(CUarray* out, const CUDA_ARRAY3D_DESCRIPTOR* shape) {
  return CallOutsideCapture(__func__, [&] { return CreateArray(out, shape, 1); });
}

CUresult cuMipmappedArrayCreate(CUmipmappedArray* out, const CUDA_ARRAY3D_DESCRIPTOR* shape,
                                unsigned levels) {
  return CallOutsideCapture(__func__, [&] { return CreateArray(out, shape, levels); });
}

CUresult cuArrayDestroy(CUarray handle) {
  return Call(__func__, [&] { return DestroyArray(handle, false); });
}

CUresult cuMipmappedArrayDestroy(CUmipmappedArray handle) {
  return Call(__func__, [&] { return DestroyArray(handle, true); });
}

CUresult cuArray3DGetDescriptor_v2(CUDA_ARRAY3D_DESCRIPTOR* out, CUarray handle) {
  return Call(__func__, [&] {
    const Array* array = Find(driver().arrays, handle);
    return array ? Give(out, array->shape) : CUDA_ERROR_INVALID_HANDLE;
  });
}
