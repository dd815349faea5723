#include "tracking/limit.h"

#include <algorithm>

namespace cudaclean::tracking {
namespace {

uint64_t room(const Locked& tracker, uint8_t gpu) {
  const uint64_t taken = tracker->writer.header().gpus[gpu].live_bytes + tracker->in_flight[gpu];
  return settings().limit_bytes - std::min(taken, settings().limit_bytes);
}

}  // namespace

uint64_t room_under_limit(uint8_t gpu) {
  return gpu < ledger::kMaxGpus ? room(Locked(), gpu) : settings().limit_bytes;
}

bool Claim::raise_to(uint8_t gpu, uint64_t bytes) {
  if (bytes <= bytes_on(gpu)) return true;
  const uint64_t more = bytes - bytes_on(gpu);
  const Locked tracker;
  if (more > room(tracker, gpu)) return false;
  add(tracker, gpu, more);
  return true;
}

void Claim::add(const Locked& tracker, uint8_t gpu, uint64_t bytes) {
  if (bytes == 0) return;
  bytes_[gpu] = bytes_on(gpu) + bytes;
  gpus_ |= 1U << gpu;
  tracker->in_flight[gpu] += bytes;
}

void Claim::end(const Locked& tracker) {
  for (uint8_t gpu = 0; gpu < ledger::kMaxGpus; ++gpu) tracker->in_flight[gpu] -= bytes_on(gpu);
  gpus_ = 0;
}

}  // namespace cudaclean::tracking
