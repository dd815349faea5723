// What a stack tells of the code around the user's.
#pragma once

#include "finding/finding.h"

namespace cudaclean {

// Whether one of its Python frames is in such a file, and in a function whose name starts so.
bool passes_through(const Ledger& ledger, Ref stack, std::string_view file,
                    std::string_view function = {});

Harness harness_of(const Ledger& ledger, Ref stack);

}  // namespace cudaclean
