// A line of a file or of a notebook's cell, as findings show it.
#pragma once

#include "files.h"
#include "ledger_format.h"
#include "units.h"

namespace cudaclean {

// The first is number 1. Empty past the end.
inline std::string_view source_line(std::string_view text, uint32_t number) {
  for (uint32_t line = 1; line < number && !text.empty(); ++line) take_until(text, '\n');
  return trimmed(take_until(text, '\n')).substr(0, ledger::kMostSourceLetters);
}

}  // namespace cudaclean
