// Lets the pure code of tools/check read the text of the user's lines.
#pragma once

#include "check/peak.h"
#include "observe/symbols.h"

namespace cudaclean {

inline SourceText source_text_by(Symbols& symbols) {
  return [&symbols](const Ledger& ledger, Ref stack) {
    const Frame* own = user_frame(symbols.shown(ledger, stack));
    return own != nullptr ? own->source : std::string();
  };
}

}  // namespace cudaclean
