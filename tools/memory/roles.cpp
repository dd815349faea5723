#include "memory/roles.h"

namespace cudaclean {
namespace {

using Flags = ledger::TensorSite;

constexpr uint64_t kMostWorkspaces = 4;

// An empty text fits any. The innermost frame that fits a row decides.
struct Sign {
  std::string_view file;
  std::string_view function;
  TensorRole role;
  bool reads_file = false;  // then a frame further out may still make it weights
};
constexpr Sign kSigns[] = {
    {"/torch/nn/parallel/distributed.py", "", TensorRole::kOther},  // DDP's buckets
    {"/torch/distributed/fsdp/", "", TensorRole::kWeights},
    {"/torch/nn/modules/module.py", "_apply", TensorRole::kWeights},
    {"/torch/nn/modules/module.py", "load_state_dict", TensorRole::kWeights},
    {"/torch/nn/modules/", "__init__", TensorRole::kWeights},
    {"/torch/nn/parameter.py", "__deepcopy__", TensorRole::kWeights},
    {"", "from_pretrained", TensorRole::kWeights},
    {"/transformers/core_model_loading.py", "", TensorRole::kWeights},  // on threads of its own
    {"/accelerate/", "set_module_tensor_to_device", TensorRole::kWeights},
    {"/torch/nn/modules/module.py", "_call_impl", TensorRole::kActivations},
    {"", "forward", TensorRole::kActivations},
    {"", "closure", TensorRole::kOther},  // the program's own step, which an optimizer calls
    {"/torch/optim/optimizer.py", "wrapper", TensorRole::kOptimizer},
    {"/torch/optim/", "load_state_dict", TensorRole::kOptimizer},
    {"/torch/optim/", "__init__", TensorRole::kOptimizer},
    {"/torch/serialization.py", "load", TensorRole::kOther, true},
    {"/safetensors/", "load_file", TensorRole::kOther, true},
};

// A job has thousands of stacks but few functions.
class Signs {
 public:
  explicit Signs(const Ledger& ledger) : ledger_(ledger) {}

  Sign of_stack(Ref stack, uint8_t flags) {
    if ((flags & Flags::kForCaller) != 0) return {"", "", TensorRole::kGradients};
    Sign found{"", "", TensorRole::kOther};
    const auto raw = ledger_.raw_stacks.find(stack);
    if (raw == ledger_.raw_stacks.end()) return found;
    for (const ledger::Frame& frame : raw->second.python) {
      const Sign* sign = of_function(frame.source);
      if (sign != nullptr && !sign->reads_file) return *sign;
      if (sign != nullptr) found = *sign;
      if ((flags & Flags::kBuildsModule) != 0 &&
          ledger_.code_of(frame.source).function == "__init__")
        return {"", "", TensorRole::kWeights};
    }
    return found;
  }

 private:
  const Sign* of_function(Ref ref) {
    const auto [entry, is_new] = by_function_.try_emplace(ref);
    if (!is_new) return entry->second;
    const Frame& code = ledger_.code_of(ref);
    const Sign* sign = std::ranges::find_if(kSigns, [&](const Sign& one) {
      return (one.function.empty() || one.function == code.function) &&
             code.file.find(one.file) != std::string::npos;
    });
    return entry->second = sign != std::end(kSigns) ? sign : nullptr;
  }

  const Ledger& ledger_;
  std::unordered_map<Ref, const Sign*> by_function_;
};

// An optimizer's step makes copies too, which it frees at once.
void set_aside_copies(const Tensors& tensors, std::span<Sample> samples) {
  const auto is_of_step = [](const Sample& sample) {
    return sample.role == TensorRole::kOptimizer && sample.has(Flags::kInOptimizer);
  };
  const bool any_is_live = std::ranges::any_of(
      samples, [&](const Sample& sample) { return is_of_step(sample) && sample.live.count > 0; });
  for (size_t at = 0; at < samples.size(); ++at) {
    const TensorSite& site = tensors.sites[at];
    if (is_of_step(samples[at]) && site.has_outlived == 0 && site.floor.top.count == 0 &&
        site.last_freed != 0 && (site.floor.runs > 1 || any_is_live))
      samples[at].role = TensorRole::kOther;
  }
}

// While a backward() runs, nothing tells which of its tensors will outlive it. They are taken to be
// as many as before. In the first, what it needs only for a while is at most its activations.
void split_backward(const Ledger& ledger, const Tensors& tensors, std::span<Sample> samples) {
  uint64_t activations = 0;
  for (const Sample& sample : samples)
    activations += sample.role == TensorRole::kActivations ? sample.high.bytes : 0;
  for (size_t at = 0; at < samples.size(); ++at) {
    Sample& sample = samples[at];
    if (sample.role != TensorRole::kGradients) continue;
    const auto passing = [&](uint64_t bytes) {
      const bool has_ended_before =
          tensors.pools.backward_calls > 0 && (sample.floor.runs > 1 || sample.most_outlived > 0);
      return has_ended_before ? gain(sample.most_outlived, bytes) : std::min(activations, bytes);
    };
    // What zero_grad() leaves is no gradient. In older releases of PyTorch it is cuBLAS's
    // workspace.
    const Amount left = sample.floor.low;
    if (left.count <= kMostWorkspaces && left.bytes < sample.most_outlived)
      sample.workspace_bytes = left.bytes;
    const uint64_t peak = sample.at_peak.bytes;
    sample.passing = {
        tensors.pools.in_backward != 0 ? passing(sample.live.bytes) : 0,
        std::min(peak, std::max(tensors.sites[at].passing_at_peak, passing(peak))),
        ledger.oom && ledger.oom->in_backward != 0 ? passing(sample.at_oom.bytes) : 0};
  }
}

}  // namespace

void give_roles(const Ledger& ledger, std::span<Sample> samples) {
  if (!ledger.tensors) return;
  Signs signs(ledger);
  for (Sample& sample : samples) {
    if (sample.pool != &row_of(Framework::kPyTorch)) continue;
    const Sign sign = signs.of_stack(sample.stack, sample.flags);
    sample.role = sign.role;
    sample.is_from_file = sign.reads_file;
  }
  set_aside_copies(*ledger.tensors, samples);
  split_backward(ledger, *ledger.tensors, samples);
}

TensorRole role_of(const Ledger& ledger, Ref stack, uint8_t flags) {
  return Signs(ledger).of_stack(stack, flags).role;
}

Roles roles_at(const Profile& profile, Moment moment, std::optional<uint8_t> gpu) {
  Roles roles;
  for (const Sample& sample : profile.samples()) {
    if (!sample.is_tensor() || sample.gpu != gpu.value_or(sample.gpu)) continue;
    for (const Part& part : parts_of(sample, moment)) roles[part.role] += part.bytes;
  }
  return roles;
}

std::vector<Part> parts_of(const Sample& sample, Moment moment) {
  const uint64_t passing = sample.passing[static_cast<size_t>(moment)];
  const Frame* inner = sample.inner != sample.own ? sample.inner : nullptr;
  std::vector<Part> parts;
  const uint64_t lasting = gain(passing, sample.at(moment).bytes);
  for (const auto& [role, bytes] :
       {std::pair(sample.role, gain(sample.workspace_bytes, lasting)),
        std::pair(TensorRole::kActivations, passing),
        std::pair(TensorRole::kOther, std::min(sample.workspace_bytes, lasting))}) {
    if (bytes > 0) parts.push_back({role, sample.is_backward(), sample.module, inner, bytes});
  }
  return parts;
}

std::vector<Part> parts_of(const Line& line, Moment moment) {
  std::map<std::tuple<TensorRole, bool, std::string_view, const Frame*>, size_t> index;
  std::vector<Part> parts;
  for (const Sample* sample : line.samples) {
    for (const Part& part : parts_of(*sample, moment)) {
      const auto [entry, is_new] =
          index.try_emplace({part.role, part.is_backward, part.module, part.inner}, parts.size());
      if (is_new) parts.push_back(part);
      if (!is_new) parts[entry->second].bytes += part.bytes;
    }
  }
  std::ranges::stable_sort(parts, std::greater(), &Part::bytes);
  return parts;
}

}  // namespace cudaclean
