#include "memory/step_room.h"

#include "memory/roles.h"

namespace cudaclean {
namespace {

constexpr double kAfterFragments = 0.9;  // of the room, which a pool can be expected to fill

// Null unless there is exactly one.
const LedgerGpu* only_gpu(const Ledger& ledger) {
  if (!ledger.tensors) return nullptr;
  const std::vector<LedgerGpu>& gpus = ledger.tensors->gpus;
  const auto is_used = [](const LedgerGpu& gpu) { return gpu.peak_bytes > 0; };
  if (std::ranges::count_if(gpus, is_used) != 1) return nullptr;
  return &ledger.gpus[static_cast<size_t>(std::ranges::find_if(gpus, is_used) - gpus.begin())];
}

// `standing` has all but the activations. Its gradients may not be there at that moment.
std::optional<StepRoom> room_beside(const Profile& profile, Roles standing, uint64_t step_bytes,
                                    uint64_t usable) {
  standing[TensorRole::kActivations] = 0;
  for (const Sample& sample : profile.samples())
    standing[TensorRole::kGradients] = std::max(standing[TensorRole::kGradients],
                                                gain(sample.workspace_bytes, sample.most_outlived));
  if (step_bytes == 0) return {};
  return StepRoom{step_bytes, kAfterFragments *
                                  static_cast<double>(gain(standing.total(), usable)) /
                                  static_cast<double>(step_bytes)};
}

}  // namespace

std::optional<StepRoom> step_room(const Profile& profile) {
  const Ledger& ledger = profile.ledger();
  const LedgerGpu* gpu = only_gpu(ledger);
  if (gpu == nullptr || !ledger.tensors || ledger.oom) return {};
  uint64_t taken = context_allowance(*gpu);
  bool repeats = false;
  for (const Sample& sample : profile.samples()) {
    if (sample.is_in(ledger::Account::kDevice) && !sample.holds_tensors) taken += sample.live.bytes;
    repeats |= sample.role == TensorRole::kActivations && sample.floor.runs > 1;
  }
  Roles standing = roles_at(profile, Moment::kPeak);
  const uint64_t of_inference = repeats ? standing[TensorRole::kActivations] : 0;
  const Roles now = roles_at(profile, Moment::kNow);
  for (const TensorRole role : kAllRoles) standing[role] = std::max(standing[role], now[role]);
  standing[TensorRole::kOther] =
      now[TensorRole::kOther];  // at the peak, that may be an optimizer's copies
  const ledger::Pools& pools = ledger.tensors->pools;
  return room_beside(profile, standing,
                     pools.backward_calls > 0 ? pools.most_step_bytes : of_inference,
                     gain(taken, gpu->total_bytes));
}

std::optional<StepRoom> step_room(const Profile& profile, const ledger::OutOfMemory& oom,
                                  uint64_t usable) {
  const Ledger& ledger = profile.ledger();
  if (only_gpu(ledger) == nullptr || !ledger.tensors) return {};
  const Roles standing = roles_at(profile, Moment::kFailure);
  const ledger::Pools& pools = ledger.tensors->pools;
  const uint64_t of_inference =
      standing.are_known() ? gain(standing.state(), oom.peak_before_step) : 0;
  return room_beside(profile, standing,
                     pools.backward_calls > 0 ? pools.most_step_bytes : of_inference, usable);
}

}  // namespace cudaclean
