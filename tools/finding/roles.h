// What tensors are for.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <numeric>

namespace cudaclean {

enum class TensorRole : uint8_t { kWeights, kGradients, kOptimizer, kActivations, kOther };
inline constexpr std::array kAllRoles{TensorRole::kWeights, TensorRole::kGradients,
                                      TensorRole::kOptimizer, TensorRole::kActivations,
                                      TensorRole::kOther};

// Reports and baselines store these names.
constexpr const char* name_of(TensorRole role) {
  return std::array{"weights", "gradients", "optimizer", "activations",
                    "other"}[static_cast<std::size_t>(role)];
}

// Bytes for each role.
struct Roles {
  std::array<uint64_t, kAllRoles.size()> bytes{};

  uint64_t& operator[](TensorRole role) { return bytes[static_cast<std::size_t>(role)]; }
  uint64_t operator[](TensorRole role) const { return bytes[static_cast<std::size_t>(role)]; }
  uint64_t total() const { return std::accumulate(bytes.begin(), bytes.end(), uint64_t{0}); }
  // What a model in training keeps, whatever the batch.
  uint64_t state() const {
    return total() - (*this)[TensorRole::kActivations] - (*this)[TensorRole::kOther];
  }
  bool are_known() const { return total() > (*this)[TensorRole::kOther]; }
};

// The activations of the largest step that has run, and how many times that would fit.
struct StepRoom {
  uint64_t step_bytes = 0;
  double times = 0;
};

}  // namespace cudaclean
