// The inspector's two forms of output.
#pragma once

#include <cstdio>
#include <string>

#include "holders/view.h"
#include "observe/symbols.h"
#include "render/stack_text.h"

namespace cudaclean {

struct Inspection {
  const Snapshot& snapshot;
  Selection selection;
  Symbols& symbols;  // for the text; JSON needs its stacks resolved before
  Frames frames = Frames::kFolded;
  Diagnosis diagnosis;
  View view{};                // it points into `diagnosis`
  bool has_searched = false;  // the job has just answered --keepers
};

// Its first line is the table's headings, if there is a table.
std::string render_text(const Inspection& inspection);

// What --pid adds to it.
std::string render_details(const Inspection& inspection, const Ledger& ledger);

// The table of GPUs and processes, the totals by user, and what to do.
std::string render_overview(const Inspection& inspection);

// With --pid, only that process and its forked holders are. Without, all.
bool is_asked_for(const Holder& holder, const Inspection& inspection);

// Monitors, daemons and a living job's workers are not, unless something is wrong with them.
bool is_shown_without_memory(const Row& row, const Inspection& inspection);

// Written as it is made: a million allocations with their stacks would not fit in memory.
void write_json(const Inspection& inspection, std::FILE* out);

// One line on the processes that we may not look into; empty if there are none.
std::string render_hidden(const Snapshot& snapshot);

std::string text_of(const Problem& problem);

// On standard error.
void tell_problems(const std::vector<Problem>& problems);

}  // namespace cudaclean
