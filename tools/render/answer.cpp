#include "render/answer.h"

#include <fmt/core.h>

#include "observe/own_code.h"
#include "render/out_of_memory.h"
#include "render/text.h"
#include "units.h"

namespace cudaclean {
namespace {

std::string text_of_line(const Frame& frame) {
  return frame.source.empty() ? "" : "   " + shortened(frame.source, 100);
}

std::string made_at(const Finding& finding) {
  const Frame frame = blamed_frame(*finding.ledger, finding.stack);
  return "made at " + printable(place_of(frame)) + text_of_line(frame);
}

}  // namespace

std::optional<Answer> answer_for(const Finding& finding) {
  std::optional<Answer> answer;
  if (const auto* growth = finding.as<Growth>())
    answer = answer_for(finding, *growth, finding.amount);
  if (const auto* why = finding.as<RanOut>()) answer = answer_for(finding, *why);
  if (answer && finding.baseline_bytes)
    answer->cause += "; the baseline has " + format_size(*finding.baseline_bytes);
  return answer;
}

std::string asked_by(const Ledger& ledger, Ref stack) {
  const Frame frame = blamed_frame(ledger, stack);
  return "Asked by " + line_in_words(frame) + text_of_line(frame);
}

bool blames_a_line(const Finding& finding) {
  const auto* why = finding.as<RanOut>();
  return why == nullptr || why->cause == RanOut::Cause::kLeak ||
         why->cause == RanOut::Cause::kLeftover || why->cause == RanOut::Cause::kStranded;
}

std::string render_evidence_and_fix(const Finding& finding, const Answer& answer, size_t indent) {
  return std::string(indent, ' ') +
         (!answer.evidence.empty() ? printable(answer.evidence)
          : blames_a_line(finding) ? made_at(finding)
                                   : asked_by(*finding.ledger, finding.stack)) +
         "\n" + paragraph(Style::kBold, "Fix:", answer.fix, indent);
}

std::string render_below_cause(const Finding& finding, const Answer& answer, size_t indent,
                               Frames frames) {
  constexpr size_t kMostOtherLines = 3;
  constexpr size_t kMostCallers = 4;
  const std::string margin(indent, ' ');
  std::string text = render_evidence_and_fix(finding, answer, indent);
  for (const std::string& note : answer.notes) text += margin + printable(note) + "\n";
  if (!answer.evidence.empty()) text += margin + asked_by(*finding.ledger, finding.stack) + "\n";
  const Stack& stack = finding.ledger->stack(finding.stack);
  text += frames == Frames::kAll ? render_stack(stack, indent + 2, frames)
                                 : render_surroundings(stack, indent + 2, kMostCallers);
  const auto others = finding.each_line().subspan(1);
  for (const Finding& line : others.first(std::min(others.size(), kMostOtherLines)))
    text += fmt::format("{}{} of it {}\n", margin, format_size(line.amount.bytes), made_at(line));
  if (others.size() > kMostOtherLines) {
    text += fmt::format("{}and at {} more; --json lists them all\n", margin,
                        others.size() - kMostOtherLines);
  }
  return text;
}

}  // namespace cudaclean
