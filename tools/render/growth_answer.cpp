// Who keeps what grows, and how to stop that.
#include <fmt/core.h>

#include "holders/diagnosis.h"
#include "memory/keepers.h"
#include "observe/own_code.h"
#include "render/answer.h"
#include "render/out_of_memory.h"
#include "units.h"

namespace cudaclean {
namespace {

using How = KeptBy::How;
using Of = Growth::Of;

// By Growth::Doubt.
constexpr std::pair<const char*, const char*> kDoubts[] = {
    {"", ""},
    {"few-steps", "It rose too few times to tell. Run more steps or epochs"},
    {"one-phase", "That was in one phase of the job, which may be gathering its results"},
    {"slowing", "It had slowed down, as a cache does that is nearly full. Run longer"},
    {"freed-before", "It has freed as much before, and may again. Run longer"},
    {"one-pass", "That may all be one pass through a model. Run several"},
    {"size", "So does a key-value cache, or a batch that gets larger"},
    {"burst", "It made them in a row, as setting up does, and the job did no more"},
    {"unseen-pool", "These are a pool's segments, and its tensors were not seen"},
};

std::string what_is_kept(const Growth& growth, ledger::Amount amount) {
  const std::string size = format_size(amount.bytes);
  if (growth.is_pinned)
    return fmt::format("{} of pinned host memory, in {}", size,
                       counted(amount.count, "allocation"));
  return fmt::format("{} ({})", counted(amount.count, growth.of_tensors ? "tensor" : "allocation"),
                     size);
}

std::string rate_of(const Growth& growth) {
  return format_size(static_cast<uint64_t>(std::min(growth.bytes_per_step, 1e18)));
}

std::string cause_with_no_keeper(const Finding& finding, const Growth& growth,
                                 ledger::Amount amount) {
  const std::string place = place_of(blamed_frame(*finding.ledger, finding.stack));
  const char* rising = finding.is_warning()              ? "rose"
                       : finding.as<RanOut>() != nullptr ? "was still rising"
                       : finding.ledger->lives()         ? "is rising"
                                                         : "was still rising at the end";
  const std::string rate =
      growth.bytes_per_step < 1 ? "" : fmt::format(", by {} a step", rate_of(growth));
  if (growth.of == Of::kReserve) {
    return fmt::format("{} made {} reserve {} while its tensors stayed flat, and that {}{}", place,
                       growth.pool->name, format_size(amount.bytes), rising, rate);
  }
  return fmt::format("{} keeps {}{}, and {} {}{}", place, what_is_kept(growth, amount),
                     !growth.of_tensors && growth.pool != nullptr
                         ? fmt::format(" through {}", growth.pool->name)
                         : "",
                     growth.of != Of::kSize ? "their number"
                     : amount.count == 1    ? "its size"
                                            : "their size",
                     rising, rate);
}

// 0 if the search was earlier in the job, and so found too few.
uint64_t holders_of(const Finding& finding, ledger::Amount amount) {
  uint64_t found = 0;
  for (const KeptBy& keeper : finding.kept_by) found += keeper.amount.count;
  return found + 1 >= amount.count ? finding.kept_by[0].holders : 0;
}

// Such as: 8 tracebacks, and through them
std::string means_of(const Finding& finding, ledger::Amount amount, const char* one,
                     const char* noun) {
  if (finding.kept_by[0].holders <= 1) return fmt::format("{}, and through it ", one);
  const uint64_t holders = holders_of(finding, amount);
  return (holders != 0 ? counted(holders, noun) : noun + std::string("s")) + ", and through them ";
}

std::string cause_with_keeper(const Finding& finding, const Growth& growth, ledger::Amount amount) {
  const KeptBy& keeper = finding.kept_by[0];
  std::string who = variable_in_words(keeper) + " keeps ";
  switch (keeper.how) {
    case How::kGuessedGraph: who = variable_in_words(keeper) + " probably keeps "; [[fallthrough]];
    case How::kGraph:
      who += means_of(finding, amount, "an autograd graph", "autograd graph");
      break;
    case How::kView: who += means_of(finding, amount, "a view", "view") + "the whole of "; break;
    case How::kTraceback: who += means_of(finding, amount, "a traceback", "traceback"); break;
    case How::kHook:
      who = keeper.variable.ends_with("_hooks") ? who + means_of(finding, amount, "a hook", "hook")
                                                : "a hook's " + who;
      break;
    case How::kCache: who = "the cache " + who; break;
    case How::kTask: who = "in tasks that have not ended, " + who; break;
    case How::kMetric: who = "the metric " + who; break;
    case How::kVariable:
    case How::kContainer: break;
  }
  who += what_is_kept(growth, amount);
  // Errors come now and then, and not with each step.
  if (const uint64_t errors = keeper.how == How::kTraceback ? holders_of(finding, amount) : 0;
      errors > 1)
    return fmt::format("{}; {} more each time", who, format_size(amount.bytes / errors));
  return who +
         (growth.bytes_per_step < 1 ? "" : fmt::format("; {} more each step", rate_of(growth)));
}

// Then ending the graphs would stop only part of the leak.
bool keeps_more_than_graphs(const std::vector<KeptBy>& kept_by) {
  return std::ranges::any_of(kept_by, [&](const KeptBy& one) {
    return one.how == How::kContainer && one.is_same_variable(kept_by[0]) && one.gathers;
  });
}

std::string fix_for(const Growth& growth, const std::vector<KeptBy>& kept_by,
                    bool is_trainers_own) {
  const KeptBy* keeper = kept_by.empty() ? nullptr : kept_by.data();
  if (growth.of == Of::kReserve) {
    return "keep one stream, and share one graph pool. A new one cannot reuse what an earlier one "
           "has freed.";
  }
  if (growth.is_pinned && growth.pool == &row_of(Framework::kPyTorch))
    return "copy what you keep with .cpu(): non_blocking=True and pin_memory() lock its pages.";
  if (!growth.of_tensors) return "free each of them when it has been used, or reuse one.";
  if (is_trainers_own) {
    return "set eval_accumulation_steps=1, or give Trainer a preprocess_logits_for_metrics that "
           "keeps less.";
  }
  const bool is_pytorch = growth.pool == &row_of(Framework::kPyTorch);
  constexpr size_t kShortName = 40;
  const std::string name = keeper != nullptr && keeper->variable.size() <= kShortName
                               ? "`" + keeper->variable + "`"
                               : "it";
  switch (keeper != nullptr ? keeper->how : How::kVariable) {
    case How::kGuessedGraph:
    case How::kGraph:
      if (keeps_more_than_graphs(kept_by)) break;
      return fmt::format("put .detach() or .item() into {}, or run it under torch.no_grad(){}.",
                         name,
                         growth.is_on_a_thread ? ", which each thread must enter for itself" : "");
    case How::kView: return "store a .clone() of the slice.";
    case How::kTraceback: return "store repr(error), or clear error.__traceback__.";
    case How::kHook:
      return "register the hook once, or call remove() on its handle after each use.";
    case How::kCache:
      return "bound the cache, as with lru_cache(maxsize=8). It keeps arguments too, self among "
             "them.";
    case How::kTask: return "cancel() each task when its work is done.";
    case How::kMetric: return "call the metric's reset() after each compute().";
    case How::kVariable:
    case How::kContainer: break;
  }
  if (growth.of == Of::kSize)
    return "cut it to a fixed length, or gather the parts on the host and join them once.";
  if (growth.role == TensorRole::kOptimizer && keeper != nullptr &&
      keeper->variable.ends_with(".state"))
    return fmt::format("when you replace a parameter, del the old one's entry in {}.", name);
  if (growth.role == TensorRole::kWeights || growth.role == TensorRole::kOptimizer) {
    return fmt::format("drop each model and its optimizer{} when you are done with it.",
                       keeper != nullptr ? " from " + name : "");
  }
  const char* store = is_pytorch ? "store .item() or .detach().cpu()" : "store copies on the host";
  return keeper != nullptr
             ? fmt::format("{} in {}, or remove each entry when you are done with it.", store, name)
             : fmt::format("find what keeps them, and {} there.", store);
}

std::string why_no_keeper(const Finding& finding, const Growth& growth) {
  using Outcome = ledger::Searches::Outcome;
  const Ledger& ledger = *finding.ledger;
  const auto because = [](std::string_view why) {
    return fmt::format("No keeper is named: {}.", why);
  };
  if (!growth.pool->has_keepers)
    return because("the search knows only PyTorch's and CuPy's arrays");
  if (const std::string why = why_no_search(ledger); !why.empty()) return because(why);
  switch (ledger.searches.outcome) {
    case Outcome::kDone:
      if (ledger.lives()) break;
      return because(
          "the search found no variable that leads to them. They may be in a cycle of references, "
          "or held by C++ code");
    case Outcome::kCutShort: return because("the search ran out of time");
    case Outcome::kFailed: return because("the search failed. CUDACLEAN_LOG=info tells why");
    default: break;
  }
  if (!ledger.lives())
    return "To learn which variable keeps them, run the job under cudaclean check.";
  return fmt::format("To learn which variable keeps them{}: cudaclean-inspect --pid {} --keepers",
                     finding.as<RanOut>() != nullptr ? ", if the job runs on" : "", ledger.pid);
}

}  // namespace

Answer answer_for(const Finding& finding, const Growth& growth, ledger::Amount amount) {
  constexpr double kYear = 365 * 86400;
  const KeptBy* keeper = finding.kept_by.empty() ? nullptr : finding.kept_by.data();
  // Trainer's own variables have the predictions that it gathers.
  const bool is_trainers_own =
      growth.harness == Harness::kTrainerEvaluating &&
      (keeper != nullptr ? keeper->scope.ends_with("evaluation_loop()") : growth.of == Of::kSize);
  Answer answer{keeper != nullptr ? cause_with_keeper(finding, growth, amount)
                                  : cause_with_no_keeper(finding, growth, amount),
                "", fix_for(growth, finding.kept_by, is_trainers_own)};
  if (finding.is_warning()) {
    answer.fix = "if that is not meant, " + answer.fix;
    answer.notes.push_back(fmt::format("{}.", kDoubts[static_cast<size_t>(growth.doubt)].second));
  }
  if (const uint64_t full = bytes_when_full(finding); full != 0 && keeper != nullptr) {
    answer.notes.push_back(fmt::format("It takes at most {}, so it stops at about {}.",
                                       counted(keeper->bound, "item"), format_size(full)));
  }
  if (const std::optional<double> left = growth.seconds_to_full) {
    answer.notes.push_back(fmt::format(
        "At this rate cuda:{} is full in {}.", growth.gpu,
        *left > kYear ? "more than a year"
                      : format_time(std::chrono::nanoseconds(static_cast<int64_t>(*left * 1e9)))));
  }
  if (keeper == nullptr && growth.pool != nullptr && (growth.of_tensors || growth.is_pinned))
    answer.notes.push_back(why_no_keeper(finding, growth));
  return answer;
}

std::string variable_in_words(const KeptBy& keeper) {
  return fmt::format(
      "`{}`{}", shortened(keeper.variable, 80),
      keeper.scope.empty() ? "" : fmt::format(" in {}", shortened(keeper.scope, 48)));
}

std::string why_no_search(const Ledger& ledger) {
  if (ledger.has(ledger::kCanSearch)) return {};
  if (ledger.has(ledger::kKeepersOff)) return "the job has CUDACLEAN_KEEPERS=off";
  if (ledger.has(ledger::kNoGil)) return "the search needs a Python with the GIL";
  return ledger.has(ledger::kNoPythonToSearch)
             ? "the search needs a job that is run by Python, but not by 3.11.0, with its stacks on"
             : "the job's shim is older than the search";
}

const char* name_of(Growth::Doubt doubt) { return kDoubts[static_cast<size_t>(doubt)].first; }

const char* name_of(How how) {
  return std::array{
      "variable", "container", "graph",  "view", "traceback",
      "hook",     "cache",     "metric", "task", "probably-graph"}[static_cast<size_t>(how)];
}

}  // namespace cudaclean
