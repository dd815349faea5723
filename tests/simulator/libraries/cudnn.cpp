// cuDNN: its graph API, which runs convolutions and attention, and batch normalisation.
// Each plan of the graph API asks its caller for a workspace.
#include <algorithm>
#include <cstdint>
#include <functional>
#include <numeric>
#include <span>

#include "libraries/stand_in.h"

namespace {

constexpr int kNotSupported = 3000;
constexpr int kVersion[] = {9, 99, 0};  // Newer than any that a caller asks for.

// Of cudnnBackendAttributeType_t and cudnnBackendAttributeName_t.
constexpr int kInt64 = 3, kNumericalNote = 11, kDescriptors = 15, kBehaviorNote = 19;
constexpr int kHeuristicResults = 202, kEngine = 300, kKnobChoices = 302, kKnobInfo = 1302;
constexpr int kEngineWorkspace = 303, kPlanWorkspace = 402;
constexpr int kDataType = 901, kDimensions = 902, kIsVirtual = 907;

// A tensor, or something that is built on tensors: an operation, a graph, an engine or a plan.
struct Descriptor {
  int64_t elements = 0;
  int64_t element_bytes = 4;
  bool is_virtual = false;  // such a tensor is never in memory
  int64_t largest_part = 0;

  int64_t LargestTensor() const {
    return is_virtual ? 0 : std::max(largest_part, elements * element_bytes);
  }

  // The bounds are those of public traces. Between them, the rule is a choice.
  int64_t Workspace() const { return std::clamp<int64_t>(LargestTensor(), 49 << 10, 128 << 20); }
};

int64_t ElementBytes(int type) {
  constexpr int64_t kBytes[] = {4, 8, 2, 1, 4, 1, 1, 1, 1, 2, 8};  // By cudnnDataType_t.
  return type >= 0 && type < std::ssize(kBytes) ? kBytes[type] : 1;
}

void SetAttribute(Descriptor& self, int name, int type, int64_t count, const void* values) {
  if (!values || count <= 0) return;
  if (name == kDataType) self.element_bytes = ElementBytes(*static_cast<const int*>(values));
  if (name == kIsVirtual) self.is_virtual = *static_cast<const bool*>(values);
  if (name == kDimensions) {
    const auto* sizes = static_cast<const int64_t*>(values);
    self.elements = std::accumulate(sizes, sizes + count, int64_t{1}, std::multiplies());
  }
  if (type != kDescriptors) return;
  for (const Descriptor* part : std::span(static_cast<Descriptor* const*>(values), count)) {
    if (part) self.largest_part = std::max(self.largest_part, part->LargestTensor());
  }
}

// Every attribute has one value, but for an engine's notes and knobs, of which it has none. The
// only number that is not zero is the size of the workspace.
void GetAttribute(const Descriptor* self, int name, int type, int64_t room, int64_t* count,
                  void* out) {
  const bool none =
      type == kNumericalNote || type == kBehaviorNote || name == kKnobChoices || name == kKnobInfo;
  if (count) *count = none ? 0 : 1;
  if (room <= 0 || !out) return;
  if (type == kInt64) {
    const bool is_workspace = name == kEngineWorkspace || name == kPlanWorkspace;
    *static_cast<int64_t*>(out) = is_workspace ? self->Workspace() : 0;
  }
  // The caller has made the descriptor that takes the answer.
  if (name == kHeuristicResults || name == kEngine) **static_cast<Descriptor**>(out) = *self;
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

DOES(cudnnBackendCreateDescriptor, (int, Descriptor** out), *out = new Descriptor)
DOES(cudnnBackendDestroyDescriptor, (Descriptor * self), delete self)
DOES(cudnnBackendGetAttribute,
     (const Descriptor* self, int name, int type, int64_t room, int64_t* count, void* out),
     GetAttribute(self, name, type, room, count, out))
DOES(cudnnBackendSetAttribute,
     (Descriptor * self, int name, int type, int64_t count, const void* values),
     SetAttribute(*self, name, type, count, values))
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
