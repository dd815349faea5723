// What the calls that allocate and free memory mean.
#pragma once

#include "support/clock.h"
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

void record(const Request& request) noexcept;

// `call` makes the driver's call and, if that succeeds, completes the request.
template <class Call>
CUresult allocate(Request request, Call call) {
  const CUresult result = call(request);
  if (result == CUDA_SUCCESS) record(request);
  return result;
}

// After the driver has shut down a free fails, but the program did not leak what it tried to free.
inline bool counts_as_freed(CUresult result) {
  return result == CUDA_SUCCESS || result == CUDA_ERROR_DEINITIALIZED;
}

// A free is recorded first, because another thread may be given the address the moment that it is
// free. `take` returns what `undo` needs should the driver refuse.
template <class Take, class Call, class Undo>
CUresult give_back(Take take, Call call, Undo undo) {
  std::invoke_result_t<Take, const Locked&, uint64_t> taken{};
  quietly([&] {
    const uint64_t now = now_ns();
    taken = take(Locked(), now);
  });
  const CUresult result = call();
  if (!counts_as_freed(result)) quietly([&] { undo(Locked(), taken, now_ns()); });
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
