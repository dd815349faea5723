// The inspector's two forms of output.
#pragma once

#include <cstdio>
#include <string>

#include "diagnose/view.h"
#include "render/stack_text.h"

namespace cudaclean {

struct Inspection {
  const Snapshot& snapshot;
  const Diagnosis& diagnosis;
  Selection selection;
  std::vector<const Process*> processes;
  StackFor stack_for;  // for the text; JSON needs its stacks resolved before
  Frames frames = Frames::kFolded;
};

std::string render_text(const Inspection& inspection);

// Written as it is made: a million allocations with their stacks would not fit in memory.
void write_json(const Inspection& inspection, std::FILE* out);

// One line on the processes that we may not look into; empty if there are none.
std::string render_hidden(const Snapshot& snapshot);

// On standard error.
void tell_problems(const std::vector<Problem>& problems);

}  // namespace cudaclean
