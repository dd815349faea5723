#include "tracking/tensor_calls.h"

#include "driver/driver.h"
#include "support/own_stack.h"
#include "tracking/memory_calls.h"

namespace cudaclean::tracking {
namespace {

constexpr size_t kShortStack = 8;

thread_local bool serves_callers = false;

// The books stand still once Python shuts down, and so show what the program left.
bool is_shutting_down(const stacks::Interpreter* python) {
  return python != nullptr && python->finalizer() != nullptr;
}

// Where the calling thread is, as far as can be told without copying anything.
struct Place {
  const stacks::Interpreter* python = stacks::known_interpreter();
  uint64_t frames = python != nullptr ? stacks::hash_python_frames(*python) : 0;
  Ref caller = 0;

  Place() = default;
  // TensorFlow does not announce its threads, but they have no Python frames.
  explicit Place(Framework framework) {
    if (serves_callers || (frames == 0 && framework == Framework::kTensorFlow))
      caller = own_tracker()->waiting_call.load(std::memory_order_relaxed);
  }

  uint64_t hash() const { return frames + uint64_t{caller} * 0xd6e8feb86659fd93; }

  [[gnu::noinline]] Ref stack(tensors::Books& books) const {
    if (frames == 0) return caller;
    if (const Ref known = books.find_stack(hash())) return known;
    return with_room([&] {
      return quietly([&] {
        stacks::Described described;
        described.python =
            stacks::copy_python_frames(*python, books.is_crowded() ? kShortStack : 0);
        return books.add_stack(hash(), described, caller);
      });
    });
  }
};

[[gnu::cold, gnu::noinline]] void enter_slowly(tensors::Books& books, uint64_t key,
                                               const Place& place, const tensors::Tensor& tensor,
                                               bool (*records_gradients)()) {
  using ledger::TensorSite;
  quietly([&] {
    const bool recording = records_gradients != nullptr && records_gradients();
    const uint8_t flags = (place.caller != 0 ? TensorSite::kForCaller : 0) |
                          (recording ? TensorSite::kRecordsGradients : 0);
    do books.prepare(key, tensor, place.stack(books), flags);
    while (!books.enter(key, tensor, recent_ns()));
  });
}

uint64_t reserved_by(CUmemoryPool pool, uint8_t gpu) {
  const driver::Api& cuda = driver::api();
  const RelaxedCapture relaxed;
  cuuint64_t bytes = 0;
  if (relaxed && (pool != nullptr || cuda.cuDeviceGetDefaultMemPool(&pool, gpu) == CUDA_SUCCESS))
    cuda.cuMemPoolGetAttribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &bytes);
  return bytes;
}

// Of threads that race, one makes the file and the others wait for it.
[[gnu::cold, gnu::noinline]] tensors::Books* make_books(Tracker& tracker) {
  const KeepErrno keep_errno;
  if (!tracker.makes_tensor_books.exchange(true)) {
    on_own_stack([&] {
      quietly([&] {
        tracker.tensors = new tensors::Books(settings().ledger_folder, tracker.writer.header());
      });
    });
    tracker.tensor_books_made.set();
  }
  tracker.tensor_books_made.wait(std::chrono::seconds(1));
  return tracker.tensors;
}

}  // namespace

[[gnu::hot]] tensors::Books* open_tensor_books() {
  Tracker* tracker = own_tracker();
  if (tracker == nullptr || tracker->phase != Phase::kTracking) return nullptr;
  tensors::Books* books = tracker->tensors.load(std::memory_order_acquire);
  return books != nullptr ? books : make_books(*tracker);
}

[[gnu::hot, gnu::flatten]] void tensor_made(const tensors::Tensor& tensor,
                                            bool (*records_gradients)()) noexcept {
  const InsideHook inside;
  tensors::Books* books = open_tensor_books();
  if (books == nullptr || tensor.address == 0 || tensor.gpu >= ledger::kMaxGpus ||
      is_shutting_down(stacks::known_interpreter())) {
    return;
  }
  const Place place(tensor.framework);
  const uint64_t key =
      place.hash() << 8 | (bit_of(tensor.framework) * ledger::kMaxGpus + tensor.gpu);
  if (!books->enter(key, tensor, recent_ns())) [[unlikely]]
    enter_slowly(*books, key, place, tensor, records_gradients);
}

[[gnu::hot]] void tensor_freed(uint64_t address) noexcept {
  tensors::Books* books = own_tensor_books();
  if (books == nullptr || address == 0 || is_shutting_down(stacks::known_interpreter())) return;
  const InsideHook inside;
  books->strike(address, recent_ns());
}

void ordered_tensor_made(Framework framework, uint64_t address, uint64_t bytes, CUstream stream,
                         CUmemoryPool pool, bool (*records_gradients)()) noexcept {
  const InsideHook inside;
  quietly([&] {
    if (open_tensor_books() == nullptr || is_capturing(stream)) return;
    const uint8_t gpu = destination_of({Kind::kStreamOrdered, bytes, address, stream, pool}).gpu;
    if (gpu == ledger::kNoGpu) return;
    ordered_user = framework;
    tensor_made({framework, gpu, true, address, bytes, reserved_by(pool, gpu)}, records_gradients);
  });
}

void note_waiting_call() noexcept {
  if (serves_callers) return;  // a nested call still belongs to the outer one's line
  const InsideHook inside;
  quietly([] {
    tensors::Books* books = open_tensor_books();
    if (const Place place; books != nullptr && place.frames != 0)
      own_tracker()->waiting_call = place.stack(*books);
  });
}

Call begin_call() noexcept {
  Tracker* tracker = own_tracker();
  if (tracker == nullptr) return {};
  const Ref outer = tracker->running_calls++ > 0 ? tracker->waiting_call.load() : 0;
  note_waiting_call();
  return {outer, tracker->waiting_call};
}

void end_call(Call call) noexcept {
  Tracker* tracker = own_tracker();
  if (tracker == nullptr || tracker->running_calls <= 0) return;  // newer than the call
  if (--tracker->running_calls > 0 && call.outer != 0)
    tracker->waiting_call.compare_exchange_strong(call.own, call.outer);
}

void note_serving_thread() noexcept { serves_callers = true; }

Ref tensor_stack(tensors::Books& books, Framework framework) {
  return Place(framework).stack(books);
}

}  // namespace cudaclean::tracking
