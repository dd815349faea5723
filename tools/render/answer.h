// Growth and running out of memory, as a cause, its evidence and a fix: a short line each.
#pragma once

#include "finding/finding.h"
#include "render/stack_text.h"

namespace cudaclean {

// Not yet made printable.
struct Answer {
  std::string cause;
  std::string evidence;  // empty for the finding's line
  std::string fix;
  std::vector<std::string> notes{};
};

// The stacks should be resolved first. `amount` is what has grown.
Answer answer_for(const Finding& finding, const Growth& growth, ledger::Amount amount);
Answer answer_for(const Finding& finding, const RanOut& why);
std::optional<Answer> answer_for(const Finding& finding);

// Such as: `state` in decode()
std::string variable_in_words(const KeptBy& keeper);
// Empty if the search can run.
std::string why_no_search(const Ledger& ledger);

// Whether the finding's stack made the memory that is blamed. Otherwise it only asked for more.
bool blames_a_line(const Finding& finding);
std::string asked_by(const Ledger& ledger, Ref stack);  // printable

// The second and third lines of an answer.
std::string render_evidence_and_fix(const Finding& finding, const Answer& answer, size_t indent);
// All that follows its first line. With folded frames, that is at most 14 lines.
std::string render_below_cause(const Finding& finding, const Answer& answer, size_t indent,
                               Frames frames);

const char* name_of(RanOut::Cause cause);
const char* name_of(Growth::Doubt doubt);
const char* name_of(KeptBy::How how);

}  // namespace cudaclean
