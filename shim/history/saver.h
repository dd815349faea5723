// Keeps this process's entry in the history, which lies on disk and so outlasts the ledger.
//
// The job never touches that folder: a thread that hung there could keep the process, and its GPU
// memory, from ending. It runs `cudaclean history --save`, and waits for that only so long.
#pragma once

namespace cudaclean::history {

// Once the ledger exists.
void start();

// On the shim's thread, which does not wait. A process that is killed later has an entry already.
void save_if_due();

// After the ledger has been told of the end. Safe in signal handlers.
void save_end();

}  // namespace cudaclean::history
