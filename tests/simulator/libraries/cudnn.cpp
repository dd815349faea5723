// cuDNN: its graph API, which runs convolutions and attention, and batch normalisation.
// Nothing needs a workspace.
#include <cstdint>

#include "libraries/stand_in.h"

namespace {

constexpr int kNotSupported = 3000;
constexpr int kVersion[] = {9, 99, 0};  // Newer than any that a caller asks for.

// Every attribute has one value, zero, but for an engine's notes and knobs, of which it has none.
void GetAttribute(int name, int type, int64_t room, int64_t* count, void* out) {
  constexpr int kInt64 = 3, kNumericalNote = 11, kBehaviorNote = 19;
  constexpr int kKnobChoices = 302, kKnobInfo = 1302;
  const bool none =
      type == kNumericalNote || type == kBehaviorNote || name == kKnobChoices || name == kKnobInfo;
  if (count) *count = none ? 0 : 1;
  if (type == kInt64 && room > 0 && out) *static_cast<int64_t*>(out) = 0;
}

}  // namespace

extern "C" {
size_t cudnnGetVersion() { return kVersion[0] * 10000 + kVersion[1] * 100; }
size_t cudnnGetCudartVersion() { return 12080; }
const char* cudnnGetErrorString() { return "not simulated"; }
void cudnnGetLastErrorString(char* out, size_t room) { std::snprintf(out, room, "not simulated"); }
}

DOES(cudnnGetProperty, (int which, int* out), *out = kVersion[which])
DOES(cudnnCreate, (void*** out), *out = new void*())
DOES(cudnnDestroy, (void** handle), delete handle)
DOES(cudnnSetStream, (void** handle, void* stream), *handle = stream)
DOES(cudnnGetStream, (void** handle, void** out), *out = *handle)

DOES(cudnnBackendCreateDescriptor, (int, void** out), *out = std::malloc(1))
DOES(cudnnBackendDestroyDescriptor, (void* descriptor), std::free(descriptor))
DOES(cudnnBackendGetAttribute,
     (Unread, int name, int type, int64_t room, int64_t* count, void* out),
     GetAttribute(name, type, room, count, out))
DOES_NOTHING(cudnnBackendSetAttribute)
DOES_NOTHING(cudnnBackendFinalize)
DOES_NOTHING(cudnnBackendExecute)

#define DESCRIPTOR(kind) \
  MAKES_HANDLES(cudnnCreate##kind##Descriptor, cudnnDestroy##kind##Descriptor)
DESCRIPTOR(Activation)
DESCRIPTOR(Convolution)
DESCRIPTOR(CTCLoss)
DESCRIPTOR(Dropout)
DESCRIPTOR(Filter)
DESCRIPTOR(Pooling)
DESCRIPTOR(RNN)
DESCRIPTOR(RNNData)
DESCRIPTOR(SpatialTransformer)
DESCRIPTOR(Tensor)

DOES_NOTHING(cudnnSetTensorNdDescriptor)
DOES_NOTHING(cudnnBatchNormalizationForwardInference)
DOES_NOTHING(cudnnBatchNormalizationForwardTrainingEx)
DOES_NOTHING(cudnnBatchNormalizationBackwardEx)
DOES(cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize,
     (Unread, int, int, Unread, Unread, Unread, Unread, Unread, size_t* out), *out = 0)
DOES(cudnnGetBatchNormalizationBackwardExWorkspaceSize,
     (Unread, int, int, Unread, Unread, Unread, Unread, Unread, Unread, Unread, size_t* out),
     *out = 0)
DOES(cudnnGetBatchNormalizationTrainingExReserveSpaceSize,
     (Unread, int, int, Unread, Unread, size_t* out), *out = 0)

// PyTorch does not load without these: recurrent layers, CTC, grids and the older convolutions.
REFUSES(cudnnCTCLoss)
REFUSES(cudnnCTCLoss_v8)
REFUSES(cudnnConvolutionBackwardData)
REFUSES(cudnnConvolutionBackwardFilter)
REFUSES(cudnnConvolutionBiasActivationForward)
REFUSES(cudnnConvolutionForward)
REFUSES(cudnnDropoutGetStatesSize)
REFUSES(cudnnFindConvolutionBackwardDataAlgorithmEx)
REFUSES(cudnnFindConvolutionBackwardFilterAlgorithmEx)
REFUSES(cudnnFindConvolutionForwardAlgorithmEx)
REFUSES(cudnnGetCTCLossWorkspaceSize)
REFUSES(cudnnGetCTCLossWorkspaceSize_v8)
REFUSES(cudnnGetConvolutionBackwardDataAlgorithm_v7)
REFUSES(cudnnGetConvolutionBackwardDataWorkspaceSize)
REFUSES(cudnnGetConvolutionBackwardFilterAlgorithm_v7)
REFUSES(cudnnGetConvolutionBackwardFilterWorkspaceSize)
REFUSES(cudnnGetConvolutionForwardAlgorithm_v7)
REFUSES(cudnnGetConvolutionForwardWorkspaceSize)
REFUSES(cudnnGetFilterNdDescriptor)
REFUSES(cudnnGetRNNTempSpaceSizes)
REFUSES(cudnnGetRNNWeightParams)
REFUSES(cudnnGetRNNWeightSpaceSize)
REFUSES(cudnnGetTensorNdDescriptor)
REFUSES(cudnnPoolingForward)
REFUSES(cudnnRNNBackwardData_v8)
REFUSES(cudnnRNNBackwardWeights_v8)
REFUSES(cudnnRNNForward)
REFUSES(cudnnRestoreDropoutDescriptor)
REFUSES(cudnnSetActivationDescriptor)
REFUSES(cudnnSetCTCLossDescriptorEx)
REFUSES(cudnnSetCTCLossDescriptor_v9)
REFUSES(cudnnSetConvolutionGroupCount)
REFUSES(cudnnSetConvolutionMathType)
REFUSES(cudnnSetConvolutionNdDescriptor)
REFUSES(cudnnSetDropoutDescriptor)
REFUSES(cudnnSetFilterNdDescriptor)
REFUSES(cudnnSetPooling2dDescriptor)
REFUSES(cudnnSetRNNDataDescriptor)
REFUSES(cudnnSetRNNDescriptor_v8)
REFUSES(cudnnSetSpatialTransformerNdDescriptor)
REFUSES(cudnnSpatialTfGridGeneratorBackward)
REFUSES(cudnnSpatialTfGridGeneratorForward)
REFUSES(cudnnSpatialTfSamplerBackward)
REFUSES(cudnnSpatialTfSamplerForward)
