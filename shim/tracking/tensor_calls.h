// What a framework's pool tells us. These may run under the pool's own lock, so they read only
// Python frames: no loader call and no GIL. In a forked child they do nothing.
//
// A job runs much other code between two tensors. So what each passes through is marked hot, which
// puts it on the same few pages.
#pragma once

#include <optional>

#include "driver/cuda_api.h"
#include "tracking/tracker.h"

namespace cudaclean::tracking {

// `records_gradients` is asked only when the stack is new, and may be null.
void tensor_made(const tensors::Tensor& tensor, bool (*records_gradients)() = nullptr) noexcept;
void tensor_freed(uint64_t address) noexcept;

// For a pool that is the driver's own. A null `pool` is the device's default.
void ordered_tensor_made(Framework framework, uint64_t address, uint64_t bytes, CUstream stream,
                         CUmemoryPool pool, bool (*records_gradients)() = nullptr) noexcept;
// Who made the latest of those. Once there is one, the driver's frees are tensors' too.
inline std::atomic<std::optional<Framework>> ordered_user;

// The calling thread hands work to the framework's threads, such as backward(), and waits. What
// they make from now on is charged to its line.
void note_waiting_call() noexcept;
// That, for PyTorch's backward(). One that fails has no end.
void begin_backward() noexcept;
void end_backward() noexcept;
// The same, for calls that may come from inside one another on any thread, as from tf.py_function.
// When the inner one ends, the outer one is charged again.
struct Call {
  Ref outer = 0;
  Ref own = 0;
};
Call begin_call() noexcept;
void end_call(Call call) noexcept;
// The calling thread does only such work, even where it has Python frames of its own.
void note_serving_thread() noexcept;

// The calling thread's stack in the tensor file, and what it tells.
tensors::Origin tensor_origin(tensors::Tables& tables, Framework framework);

// Makes the tensor file if need be. Null unless the process is tracked.
tensors::Tables* open_tensor_tables();

}  // namespace cudaclean::tracking
