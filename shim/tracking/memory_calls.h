// What the calls that allocate and free memory mean.
#pragma once

#include "clock.h"
#include "tracking/limit.h"
#include "tracking/out_of_memory.h"
#include "tracking/placement.h"

namespace cudaclean::tracking {

struct Request {
  Kind kind;
  uint64_t bytes = 0;
  uint64_t address = 0;       // known once the driver has answered
  CUstream stream = nullptr;  // never null for stream-ordered memory: see resolved_stream()
  CUmemoryPool pool = nullptr;
  uint8_t gpu = ledger::kNoGpu;  // if the call names one
  uint64_t share = 0;
};

// The claim ends in the same step, so that no other thread sees the bytes twice, or not at all.
void record(const Request& request, Claim* claim = nullptr) noexcept;

// Where a request's memory would lie. No GPU for host memory, or if the call cannot succeed.
Pool destination_of(const Request& request) noexcept;

// The GPU whose limit a request counts towards, if any.
uint8_t limited_gpu(const Request& request) noexcept;

// Frees what the driver has just given, and we have not recorded.
void take_back(const Request& request) noexcept;

void note_failure(const Request& request, ledger::Refusal refusal) noexcept;

template <class Call>
CUresult allocate_freely(Request& request, Call call) {
  const CUresult result = call(request);
  if (result == CUDA_SUCCESS) record(request);
  if (result == CUDA_ERROR_OUT_OF_MEMORY) note_failure(request, ledger::Refusal::kAllocation);
  return result;
}

// A request past the limit still goes to the driver, which alone can judge its other arguments. It
// goes with a token size, so that it takes no room from a neighbour and leaves none in a pool.
template <class Out, class Call>
[[gnu::noinline]] CUresult allocate_under_limit(Request& wanted, Out* out, Call call) {
  const uint8_t gpu = limited_gpu(wanted);
  if (gpu == ledger::kNoGpu) return allocate_freely(wanted, call);
  Request request = wanted;
  CUresult result = CUDA_SUCCESS;
  bool fits = false;
  {
    Claim claim;
    fits = claim.raise_to(gpu, wanted.bytes);
    if (!fits) request.bytes = token_size(wanted.bytes);
    result = call(request);
    if (result == CUDA_SUCCESS) {
      fits = fits && claim.raise_to(gpu, request.bytes);  // a pitch is known only now
      if (fits) {
        record(request, &claim);
        return result;
      }
      take_back(request);
      if (out != nullptr) *out = {};
      result = CUDA_ERROR_OUT_OF_MEMORY;
    }
  }
  if (result != CUDA_ERROR_OUT_OF_MEMORY) return result;
  const bool has_real_size = wanted.kind == Kind::kPitched && request.address != 0;
  note_failure(has_real_size ? request : wanted,
               fits ? ledger::Refusal::kAllocation : ledger::Refusal::kLimit);
  return result;
}

// `call` asks the driver for the request's bytes and, if that succeeds, completes the request.
template <class Out, class Call>
CUresult allocate(Request&& request, Out* out, Call call) {
  if (has_limit()) [[unlikely]]
    return allocate_under_limit(request, out, call);
  return allocate_freely(request, call);
}

// After the driver has shut down a free fails, but the program did not leak what it tried to free.
inline bool counts_as_freed(CUresult result) {
  return result == CUDA_SUCCESS || result == CUDA_ERROR_DEINITIALIZED;
}

// A free is recorded first, because another thread may be given the address the moment that it is
// free. `take` returns what `undo` needs should the driver refuse.
template <class Take, class Call, class Undo>
CUresult give_back(Take take, Call call, Undo undo) {
  Claim still_held;  // the limit has no new room until the driver has answered
  auto taken = quietly([&] {
    const uint64_t now = recent_ns();  // only the history uses a free's time
    const Locked tracker;
    if (!has_limit()) [[likely]]
      return take(tracker, now);
    return still_held.keep_what_is_struck(tracker, [&] { return take(tracker, now); });
  });
  const CUresult result = call();
  if (counts_as_freed(result)) return result;
  quietly([&] {
    const Locked tracker;
    still_held.end(tracker);
    undo(tracker, taken, now_ns());
  });
  return result;
}

template <class Call>
CUresult free_in(Space space, uint64_t address, Call call) {
  return give_back([&](const Locked& tracker,
                       uint64_t now) { return tracker->allocations.remove(space, address, now); },
                   call,
                   [](const Locked& tracker, const std::optional<Allocation>& taken, uint64_t now) {
                     if (taken) tracker->allocations.add(*taken, now);
                   });
}

uint64_t share_id(const CUipcMemHandle& handle);
uint64_t mapped_bytes(CUdeviceptr address);
Request virtual_request(const CUmemAllocationProp* properties, uint64_t bytes);
Request imported_virtual_request(CUmemGenericAllocationHandle handle);

}  // namespace cudaclean::tracking
