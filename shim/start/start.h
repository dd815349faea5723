// The shim's life begins when cuInit succeeds. Until then it has no thread, signal handler,
// descriptor or ledger.
#pragma once

#include "driver/cuda_api.h"
#include "tracking/tracker.h"

namespace cudaclean::start {

tracking::Phase phase();

CUresult initialise(CUresult (*real)(unsigned), unsigned flags);

// Names the cause, once, when a call fails in the forked child of a process that used CUDA.
void explain_if_forked(CUresult result) noexcept;

}  // namespace cudaclean::start
