// PyTorch's exceptions pass through these functions, so none has anything to clean up around a call
// of the real one: the shim's own copy of the unwinder could not do that for another's.
#include "pools/seams.h"
#include "tracking/out_of_memory.h"
#include "tracking/placement.h"
#include "tracking/tensor_calls.h"

namespace cudaclean::pools {
namespace {

constexpr auto kPyTorch = Framework::kPyTorch;

// c10::Device
struct Device {
  int8_t type;
  int8_t index;
  bool is_cuda() const { return type == 1; }
};

// A std::vector, which is returned through a pointer of the caller's.
struct Gradients {
  Gradients(const Gradients&);
  void* parts[3];
};

Seam<void(void*, int64_t, size_t, size_t, Device)> report_block;
Seam<void(int64_t, size_t, size_t, Device)> report_failure;
Seam<int(void**, size_t, CUstream)> allocate_ordered;
Seam<void()> allocator_variable;  // no function: the address of CUDACachingAllocator::allocator
AddressRange pool_library;
Seam<bool()> records_gradients;
Seam<Gradients(void*, void*, void*, bool, bool, bool, void*, uintptr_t)> run_backward;
Seam<void(void*, int, void*, bool)> run_autograd_thread;

[[gnu::hot]] void on_block(void* address, int64_t bytes, size_t allocated, size_t reserved,
                           Device device) {
  const auto number = reinterpret_cast<uintptr_t>(address);
  if (device.is_cuda() && bytes > 0) {
    tracking::tensor_made({kPyTorch, static_cast<uint8_t>(device.index), false, number,
                           static_cast<uint64_t>(bytes), reserved},
                          records_gradients.real());
  } else if (device.is_cuda()) {
    tracking::tensor_freed(number);
  }
  report_block.real()(address, bytes, allocated, reserved, device);
}

void on_failure(int64_t bytes, size_t allocated, size_t reserved, Device device) {
  if (device.is_cuda()) {
    tracking::pool_out_of_memory(kPyTorch, static_cast<uint8_t>(device.index),
                                 static_cast<uint64_t>(bytes), reserved);
  }
  report_failure.real()(bytes, allocated, reserved, device);
}

// With backend:cudaMallocAsync nothing is reported, and each tensor is a call of the runtime.
int on_allocate_ordered(void** out, size_t bytes, CUstream stream) {
  const int error = allocate_ordered.real()(out, bytes, stream);
  if (error == 0) {
    tracking::ordered_tensor_made(kPyTorch, reinterpret_cast<uintptr_t>(*out), bytes,
                                  tracking::resolved_stream(stream, false), nullptr,
                                  records_gradients.real());
  }
  return error;
}

// Older releases have no last argument, and never look at what is passed on in its place.
Gradients on_backward(void* engine, void* roots, void* inputs, bool keep, bool create,
                      bool accumulate, void* outputs, uintptr_t last) {
  tracking::begin_backward();
  Gradients gradients =
      run_backward.real()(engine, roots, inputs, keep, create, accumulate, outputs, last);
  tracking::end_backward();
  return gradients;
}

void on_autograd_thread(void* engine, int device, void* queue, bool count) {
  tracking::note_serving_thread();
  run_autograd_thread.real()(engine, device, queue, count);
}

}  // namespace

// PyTorch's own allocators are objects inside that library.
void note_replaced_pytorch_allocator() noexcept {
  auto* variable = reinterpret_cast<uintptr_t*>(allocator_variable.real());
  const uintptr_t allocator = variable != nullptr ? std::atomic_ref(*variable).load() : 0;
  if (allocator == 0 || pool_library.contains(allocator)) return;
  tracking::quietly([] {
    if (tensors::Tables* tables = tracking::open_tensor_tables())
      tables->note_unseen(&ledger::Pools::replaced, kPyTorch);
  });
}

bool attach_pytorch_pool(const LoadedObject& library) {
  pool_library = library.range();
  allocator_variable.find(library, "_ZN3c104cuda20CUDACachingAllocator9allocatorE");
  allocate_ordered.attach(library, "cudaMallocAsync", on_allocate_ordered);
  return report_failure.attach(library, "_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE",
                               on_failure) &&
         report_block.attach(library, "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE",
                             on_block);
}

bool attach_pytorch_autograd(const LoadedObject& library) {
  const std::string execute =
      "_ZN5torch8autograd6Engine7executeERKSt6vectorINS0_4EdgeESaIS3_EERKS2_IN2at6TensorESaIS9_"
      "EEbbbS7_";
  records_gradients.find(library, "_ZN3c108GradMode10is_enabledEv");
  run_autograd_thread.attach(
      library, "_ZN5torch8autograd6Engine11thread_initEiRKSt10shared_ptrINS0_10ReadyQueueEEb",
      on_autograd_thread);
  if (!run_backward.attach(library, execute.c_str(), on_backward))
    run_backward.attach(library, (execute + "b").c_str(), on_backward);
  return true;
}

}  // namespace cudaclean::pools
