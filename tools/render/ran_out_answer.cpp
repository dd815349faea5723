// Why a process ran out of memory, and what would make it fit.
#include <fmt/core.h>

#include "files.h"
#include "holders/diagnosis.h"
#include "render/answer.h"
#include "render/roles.h"
#include "units.h"

namespace cudaclean {
namespace {

using Cause = RanOut::Cause;

const char* fix_for_state(const RanOut& why) {
  if (why.roles[TensorRole::kGradients] + why.roles[TensorRole::kOptimizer] == 0 &&
      why.asked_for != TensorRole::kGradients)
    return "load it in bfloat16 or quantized, or spread it over several GPUs.";
  if (why.optimizer_copies) return "give the optimizer fused=True, and its step makes no copies.";
  if (why.roles[TensorRole::kOptimizer] == 0 && why.asked_for != TensorRole::kOptimizer)
    return "train adapters or fewer layers, keep the model in bfloat16, or shard it with FSDP.";
  switch (why.harness) {
    case Harness::kTrainer:
    case Harness::kTrainerEvaluating:
      return R"(set optim="adafactor" or "adamw_bnb_8bit", train LoRA adapters, or shard with fsdp.)";
    case Harness::kLightning:
      return R"(set precision="bf16-true" or strategy="fsdp", or use an 8-bit optimizer or adapters.)";
    case Harness::kNone: break;
  }
  return "an 8-bit or sharded optimizer, or train adapters.";
}

std::string fix_for_step(const RanOut& why) {
  if (why.pool == nullptr) return "ask for less at once, as with a smaller batch.";
  const std::string size = why.step ? fmt::format(", at most {} times the largest that ran",
                                                  times_in_words(why.step->times))
                                    : "";
  switch (why.harness) {
    case Harness::kTrainer:
      return fmt::format("a smaller per_device_train_batch_size{}, or gradient_checkpointing=True.",
                         size);
    case Harness::kTrainerEvaluating: return "a smaller per_device_eval_batch_size.";
    case Harness::kLightning:
      return fmt::format(
          R"(a smaller batch{}, with accumulate_grad_batches; or precision="bf16-mixed".)", size);
    case Harness::kNone: break;
  }
  if (why.may_only_infer)
    return fmt::format("a smaller batch{}; checkpointing; or torch.no_grad() if it does not train.",
                       size);
  return fmt::format("a smaller batch{}, or lower precision{}.", size,
                     why.trains ? ", or activation checkpointing" : "");
}

// The pool's own setting, after those that the job has in the same variable.
std::string fix_for_fragments(const RanOut& why, std::string_view settings) {
  if (!why.setting_would_help)
    return "make the long-lived tensors first, or use fewer different sizes.";
  std::string_view option = why.pool->against_fragments;
  std::string_view name = take_until(option, '=');
  std::string others;
  if (why.pool == &row_of(Framework::kPyTorch) && !settings.empty()) {
    name = take_until(settings, '=');
    while (!settings.empty()) {
      const std::string_view one = trimmed(take_until(settings, ','));
      if (!one.empty() && !one.starts_with(option.substr(0, option.find(':'))))
        others.append(one) += ',';
    }
  }
  const char* quote = others.find_first_of("[ ") != std::string::npos ? "'" : "";
  return fmt::format("set {0}={1}{2}{3}{1}", name, quote, others, option);
}

Answer answer_for_leftover(const Finding& finding, const RanOut& why) {
  const KeptBy* keeper = finding.kept_by.empty() ? nullptr : finding.kept_by.data();
  const std::string what =
      fmt::format("{} ({})", counted(why.culprit.count, "tensor"), format_size(why.culprit.bytes));
  const std::string in = keeper != nullptr ? ", in " + variable_in_words(*keeper) : "";
  if (!why.left_by_failure) {
    return {fmt::format("{} that were loaded from a file are still on the GPU{}", what, in), "",
            R"(load it to the CPU (map_location="cpu"), or del it when it has been used.)"};
  }
  const bool in_notebook = !finding.ledger->source_lines.empty();
  return {
      fmt::format("the traceback of an earlier failure still keeps {} of that step{}", what, in),
      "",
      in_notebook ? "run %gpu_free, and try again."
                  : "try again after the except block and do not store the error, or call "
                    "cudaclean.free() first."};
}

}  // namespace

Answer answer_for(const Finding& finding, const RanOut& why) {
  static const ledger::OutOfMemory unknown{};
  const ledger::OutOfMemory& oom = finding.ledger->oom ? *finding.ledger->oom : unknown;
  const std::string asked =
      finding.amount.bytes != 0 ? format_size(finding.amount.bytes) : "a context";
  const std::string culprit = format_size(why.culprit.bytes);
  const std::string roles =
      why.roles.are_known() ? roles_in_words(why.roles, why.whole_optimizer) : "";
  const std::string largest =
      *oom.largest_other != '\0' ? fmt::format("the largest: {}", oom.largest_other) : "";
  Answer answer;
  switch (why.cause) {
    case Cause::kLeak:
      answer = answer_for(finding, why.growth, why.culprit);
      answer.cause = "a leak. " + answer.cause;
      return answer;
    case Cause::kModelState:
      return {"the model's own state does not fit, so a smaller batch will not help", roles,
              fix_for_state(why)};
    case Cause::kLeftover: return answer_for_leftover(finding, why);
    case Cause::kStranded:
      return {
          fmt::format(
              "{} of the pool is unused, but belongs to other streams or to graphs' private pools",
              culprit),
          "",
          "keep one stream, and give all graphs one pool: torch.cuda.graph(graph, pool=shared)."};
    case Cause::kFragmentation:
      return {fmt::format("fragmentation. {} of the pool is unused, but live tensors split it, and "
                          "no piece has {}",
                          culprit, asked),
              "", fix_for_fragments(why, oom.allocator_settings)};
    case Cause::kOwnWorkers:
      return {fmt::format("other processes of this same job hold {} of the GPU", culprit), largest,
              fmt::format(
                  "end {} first, if left from an earlier start; or give each process its own GPU.",
                  oom.own_workers)};
    case Cause::kNeighbour:
      return {fmt::format("a neighbour. About {} of the GPU is held by other processes", culprit),
              largest, "use another GPU, or wait for room: cudaclean run --wait-for SIZE -- ..."};
    case Cause::kLimit:
      return {fmt::format("a limit. The GPU has room, but {} allows no more",
                          why.by_setting ? "CUDACLEAN_LIMIT"
                                         : "the framework's memory fraction or pool size"),
              roles, "raise it, or use a smaller batch."};
    case Cause::kLargeStep: break;
  }
  answer = {
      finding.amount.bytes > why.capacity
          ? fmt::format("one large step. {} at once is more than the {} that it can have", asked,
                        format_size(why.capacity))
          : fmt::format("one large step. It needs {} on top of the {} in use", asked, culprit),
      roles, fix_for_step(why)};
  // The batch may be 1 already.
  if (why.roles.state() > why.capacity / 2) {
    answer.notes.push_back(fmt::format("The model's own state takes {}. To shrink that: {}",
                                       format_size(why.roles.state()), fix_for_state(why)));
  }
  return answer;
}

const char* name_of(Cause cause) {
  return std::array{
      "leak",          "model-state", "large-step", "leftover", "stranded",
      "fragmentation", "own-workers", "neighbour",  "limit"}[static_cast<size_t>(cause)];
}

}  // namespace cudaclean
