// Reads the tensor file beside a ledger. It is as untrusted as the ledger, and may be changing.
#pragma once

#include "observe/ledger_reader.h"

namespace cudaclean {

// Adds what the file says to the process of its ledger. Throws DamagedLedger.
void read_tensor_file(const ReadAt& read_at, bool writer_may_run, Ledger& ledger,
                      bool with_events = false);

}  // namespace cudaclean
