// Stands in for the part of PyTorch that its pool reports to, as its profiler would be told.
#include <atomic>

#include "pools/c10.h"

namespace {
std::atomic<int> reports{0};
}

void c10::reportMemoryUsageToProfiler(void*, int64_t, size_t, size_t, Device) { ++reports; }
void c10::reportOutOfMemoryToProfiler(int64_t, size_t, size_t, Device) { ++reports; }

extern "C" int reports_received() { return reports; }
