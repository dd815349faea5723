#include "memory/harness.h"

namespace cudaclean {

bool passes_through(const Ledger& ledger, Ref stack, std::string_view file,
                    std::string_view function) {
  const auto raw = ledger.raw_stacks.find(stack);
  return raw != ledger.raw_stacks.end() &&
         std::ranges::any_of(raw->second.python, [&](const ledger::Frame& frame) {
           const Frame& code = ledger.code_of(frame.source);
           return code.function.starts_with(function) && code.file.find(file) != std::string::npos;
         });
}

Harness harness_of(const Ledger& ledger, Ref stack) {
  constexpr std::string_view kTrainer = "/transformers/trainer.py";
  if (passes_through(ledger, stack, kTrainer, "evaluation_loop"))
    return Harness::kTrainerEvaluating;
  if (passes_through(ledger, stack, kTrainer)) return Harness::kTrainer;
  const bool is_lightning = passes_through(ledger, stack, "/lightning/pytorch/trainer/") ||
                            passes_through(ledger, stack, "/pytorch_lightning/trainer/");
  return is_lightning ? Harness::kLightning : Harness::kNone;
}

}  // namespace cudaclean
