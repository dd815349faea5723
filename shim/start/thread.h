// The shim's one lasting thread. It does what signal handlers may not, watches the launcher and the
// exit, and keeps the ledger's sign of life.
#pragma once

namespace cudaclean::start {

// When CUDA has come up, and again in each forked child. That gets one only if it still holds GPU
// memory, to watch its parent.
void start_thread(bool owns_cuda);

}  // namespace cudaclean::start
