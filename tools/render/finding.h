// Findings in words.
#pragma once

#include "finding/finding.h"
#include "observe/symbols.h"
#include "render/stack_text.h"
#include "render/text.h"

namespace cudaclean {

// As they will be shown.
void resolve_stacks(const std::vector<Finding>& findings, Symbols& symbols);

// One sentence or a few, not yet made printable. Its stack should be resolved first.
std::string message_of(const Snapshot& snapshot, const Finding& finding);

// Whether it is growth that a failure among `all` gives as its cause, in the same words.
bool is_told_by_failure(const Finding& finding, const std::vector<Finding>& all);

// For a terminal: `label`, what is wrong, and the stack.
std::string render_finding(const Snapshot& snapshot, const Finding& finding, std::string_view label,
                           Style style, size_t indent, Frames frames);

}  // namespace cudaclean
