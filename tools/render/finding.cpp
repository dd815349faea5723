#include "render/finding.h"

#include <fmt/core.h>

#include "holders/diagnosis.h"
#include "holders/releasing.h"
#include "observe/own_code.h"
#include "render/answer.h"
#include "render/diff.h"
#include "units.h"

namespace cudaclean {
namespace {

std::string place_of(const Finding& finding) {
  return place_of(blamed_frame(*finding.ledger, finding.stack));
}

// An answer on one line.
std::string as_sentences(const Finding& finding, const Answer& answer) {
  std::string text = answer.cause;
  if (!answer.evidence.empty()) {
    text += " (" + answer.evidence + ")";
  } else if (const std::string place = place_of(finding); text.find(place) == std::string::npos) {
    text += ", at " + place;
  }
  text += ". Fix: " + answer.fix;
  for (const std::string& note : answer.notes) text += " " + note;
  return text;
}

// One sentence for each kind.
struct Sentences {
  const Snapshot& snapshot;
  const Finding& finding;

  std::string size() const { return format_size(finding.amount.bytes); }
  std::string process() const { return describe(snapshot, *finding.ledger); }
  std::string answer() const {
    return as_sentences(finding, answer_for(finding).value_or(Answer()));
  }

  std::string operator()(const Leak& leak) const {
    return fmt::format(
        "{} of {} memory, in {} at {}, was {}{}", size(),
        leak.kind == ledger::Kind::kPinned ? "pinned host" : name_of(leak.kind),
        counted(finding.amount.count, "allocation"), place_of(finding),
        leak.swept ? "freed only by the end of its context" : "never freed",
        finding.baseline_bytes ? "; the baseline has " + format_size(*finding.baseline_bytes) : "");
  }

  std::string operator()(const Growth& /*unused*/) const { return answer(); }
  std::string operator()(const RanOut& /*unused*/) const { return answer(); }

  std::string operator()(const PeakTooHigh& peak) const {
    return fmt::format("the job held {} on one GPU, {} more than the {} that {} allows{}", size(),
                       format_size(finding.amount.bytes - peak.limit), format_size(peak.limit),
                       peak.since_baseline ? "the baseline" : "--max-peak",
                       peak.since_baseline ? ". " + why_above_baseline(*peak.since_baseline) : "");
  }

  std::string operator()(const LeftHolder& holder) const {
    return fmt::format("\"{}\" (pid {}) still held the GPU when the command was over",
                       holder.command, finding.pid);
  }

  std::string operator()(const InheritedHolder& holder) const {
    return fmt::format(
        "pid {} keeps the device files of {}", finding.pid,
        holder.origin != nullptr ? describe(snapshot, *holder.origin) : "a process that has ended");
  }

  std::string operator()(const OrphanedContext& context) const {
    if (context.importer != 0) {
      return fmt::format(
          "pid {} still holds {} exported by {}. It comes back when that process closes the IPC "
          "handle.",
          context.importer, size(), process());
    }
    const bool emptied = finding.ledger->header.ending.release == ledger::Release::kKeptHostMemory;
    return fmt::format(
        "{} of {} still {} {}. {}", counted(finding.amount.count, "worker"), process(),
        finding.amount.count == 1 ? "holds" : "hold", emptied ? "its context" : size(),
        context.proven ? "To end them: cudaclean reap --yes" : "It comes back when they end.");
  }

  std::string operator()(const CudaAfterFork& call) const {
    return describe(snapshot, *call.caller) +
           " called CUDA, but was forked after its parent had initialised it. Start workers with "
           "the \"spawn\" method.";
  }

  std::string operator()(const StuckExiting& /*unused*/) const {
    return fmt::format(
        "{} still holds {}. To end it: cudaclean reap --pid {} --yes. To have such exits ended for "
        "you, set CUDACLEAN_EXIT_DEADLINE.",
        process(), size(), finding.pid);
  }

  std::string operator()(const Unkillable& stuck) const {
    return fmt::format(
        "pid {} is stuck: {}, so no signal will help. It ends when that call returns. To find out "
        "what that takes: cudaclean doctor",
        finding.pid, describe_pending_kill(snapshot, *stuck.process));
  }

  std::string operator()(const SlowRelease& slow) const {
    return describe(snapshot, slow.releasing) + (is_overdue(snapshot, slow.releasing.since_ns)
                                                     ? ". Run: cudaclean doctor"
                                                     : ". To wait for it: cudaclean reap --yes");
  }

  std::string operator()(const StrayContext& context) const {
    return fmt::format(
        "{} works on cuda:{}, but also has a context on cuda:{} ({}), which takes memory there. "
        "Select the device before the first CUDA call, or set CUDA_VISIBLE_DEVICES.",
        process(), context.works_on->ordinal, context.stray->ordinal, context.stray->uuid);
  }
};

}  // namespace

void resolve_stacks(const std::vector<Finding>& findings, Symbols& symbols) {
  for (const Finding& finding : findings) {
    if (finding.stack != 0) symbols.shown(*finding.ledger, finding.stack);
    for (const Finding& line : finding.lines) symbols.shown(*line.ledger, line.stack);
  }
}

std::string message_of(const Snapshot& snapshot, const Finding& finding) {
  return std::visit(Sentences{snapshot, finding}, finding.what);
}

bool is_told_by_failure(const Finding& finding, const std::vector<Finding>& all) {
  return finding.as<Growth>() != nullptr && std::ranges::any_of(all, [&](const Finding& other) {
           return other.as<RanOut>() != nullptr &&
                  other.as<RanOut>()->cause == RanOut::Cause::kLeak &&
                  other.ledger == finding.ledger && other.stack == finding.stack;
         });
}

std::string render_finding(const Snapshot& snapshot, const Finding& finding, std::string_view label,
                           Style style, size_t indent, Frames frames) {
  const std::optional<Answer> answer = answer_for(finding);
  const std::string pid = fmt::format(" (pid {})", finding.pid);
  std::string text = answer ? answer->cause : message_of(snapshot, finding);
  if (const auto* peak = finding.as<PeakTooHigh>(); peak != nullptr && peak->since_baseline) {
    return paragraph(style, fmt::format("{}:", label), text, indent) +
           render_since_baseline(*peak->since_baseline, indent + 2);
  }
  if (text.find(fmt::format("pid {}", finding.pid)) == std::string::npos) text += pid;
  text = paragraph(style, fmt::format("{}:", label), text, indent);
  if (answer) return text + render_below_cause(finding, *answer, indent + 2, frames);
  if (finding.stack == 0) return text;
  return text + render_stack(finding.ledger->stack(finding.stack), indent + 4, frames);
}

}  // namespace cudaclean
