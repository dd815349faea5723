// What happens when a call runs out of device memory.
#pragma once

#include "ledger_format.h"

namespace cudaclean::tracking {

// Records the failure and, for the first of the process, says why. No lock of ours may be held.
void out_of_memory(ledger::Refusal refusal, ledger::Kind kind, uint8_t gpu,
                   uint64_t bytes) noexcept;

}  // namespace cudaclean::tracking
