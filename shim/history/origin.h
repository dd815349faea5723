// What the history needs to know of a process besides its memory.
#pragma once

#include "ledger_format.h"

namespace cudaclean::history {

ledger::Origin describe_origin();

}  // namespace cudaclean::history
