// CUDASIM_FAULTS and CUDASIM_TRACE. Both are read at the first call.
#pragma once

#include <cstdint>
#include <string_view>

namespace cudasim {

constexpr int kNoGpu = -1;

// "cuMemcpyHtoD_v2_ptds" gives "cuMemcpyHtoD".
std::string_view BaseName(std::string_view name);

// Sleeps, hangs or crashes if told to. Gives the error that the call must return, or 0.
int Inject(const char* name, int gpu);

// Records a finished call, and gives `result` back.
int Trace(const char* name, int result);

// Records that the call under way asks for this much device memory.
void TraceRequest(uint64_t bytes);

}  // namespace cudasim
