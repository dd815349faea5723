#include "tracking/tensor_calls.h"

#include "driver/driver.h"
#include "support/own_stack.h"
#include "support/under_check.h"
#include "tracking/memory_calls.h"

namespace cudaclean::tracking {
namespace {

constexpr size_t kShortStack = 8;

thread_local bool serves_callers = false;

// The tables stand still once Python shuts down, and so show what the program left.
bool is_shutting_down(const stacks::Interpreter* python) {
  return __builtin_expect(python != nullptr, 1) &&
         __builtin_expect(python->finalizer() != nullptr, 0);
}

// Where the calling thread is, as far as can be told without copying anything.
struct Place {
  const stacks::Interpreter* python = stacks::known_interpreter();
  stacks::InnerFrames inner;
  uint64_t frames =
      __builtin_expect(python != nullptr, 1) ? stacks::hash_python_frames(*python, inner) : 0;
  Ref caller = 0;

  Place() {}  // NOLINT(modernize-use-equals-default): `inner` is not to be cleared
  // TensorFlow does not announce its threads, but they have no Python frames.
  explicit Place(Framework framework) {
    if (serves_callers || (frames == 0 && framework == Framework::kTensorFlow))
      caller = own_tracker()->waiting_call.load(std::memory_order_relaxed);
  }

  uint64_t hash() const { return frames + uint64_t{caller} * 0xd6e8feb86659fd93; }

  [[gnu::noinline]] Ref stack(tensors::Tables& tables) const {
    if (frames == 0) return caller;
    if (const Ref known = tables.find_stack(hash())) return known;
    return with_room([&] {
      return quietly([&] {
        stacks::Described described;
        described.python =
            stacks::copy_python_frames(*python, tables.is_crowded() ? kShortStack : 0);
        return tables.add_stack(hash(), described, caller);
      });
    });
  }

  tensors::Origin origin(tensors::Tables& tables) const {
    tensors::Origin origin{stack(tables)};
    if (frames != 0) origin.instructions = stacks::hash_instructions(*python);
    if (frames != 0 && caller == 0)
      origin.frames = stacks::find_model_frames(*python, origin.module);
    origin.flags =
        tensors::flags_of(origin.frames) | (caller != 0 ? ledger::TensorSite::kForCaller : 0);
    return origin;
  }
};

[[gnu::cold, gnu::noinline]] void enter_slowly(tensors::Tables& tables,
                                               const tensors::Caller& caller, const Place& place,
                                               const tensors::Tensor& tensor,
                                               bool (*records_gradients)()) {
  quietly([&] {
    tensors::Origin origin = place.origin(tables);
    if (records_gradients != nullptr && records_gradients())
      origin.flags |= ledger::TensorSite::kRecordsGradients;
    do tables.prepare(caller.key, tensor, origin);
    while (!tables.enter(caller, tensor, recent_ns()));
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
[[gnu::cold, gnu::noinline]] tensors::Tables* make_tables(Tracker& tracker) {
  const KeepErrno keep_errno;
  if (!tracker.makes_tensor_tables.exchange(true)) {
    on_own_stack([&] {
      quietly([&] {
        tracker.tensors = new tensors::Tables(settings().ledger_folder, tracker.writer.header(),
                                              tracker.clock, under_check::is_on());
      });
    });
    tracker.tensor_tables_made.set();
  }
  tracker.tensor_tables_made.wait(std::chrono::seconds(1));
  return tracker.tensors;
}

}  // namespace

[[gnu::hot]] tensors::Tables* open_tensor_tables() {
  Tracker* tracker = own_tracker();
  if (tracker == nullptr || tracker->phase != Phase::kTracking) [[unlikely]]
    return nullptr;
  tensors::Tables* tables = tracker->tensors.load(std::memory_order_acquire);
  return tables != nullptr ? tables : make_tables(*tracker);
}

[[gnu::hot, gnu::flatten]] void tensor_made(const tensors::Tensor& tensor,
                                            bool (*records_gradients)()) noexcept {
  const InsideHook inside;
  tensors::Tables* tables = open_tensor_tables();
  if (tables == nullptr || tensor.address == 0 || tensor.gpu >= ledger::kMaxGpus ||
      is_shutting_down(stacks::known_interpreter())) [[unlikely]] {
    return;
  }
  const Place place(tensor.framework);
  const uint64_t key = (place.hash() << 1 | 1) << 8 |
                       (static_cast<uint64_t>(tensor.framework) * ledger::kMaxGpus + tensor.gpu);
  // TensorFlow runs a call on its own threads and on the caller's.
  const tensors::Caller caller{
      key, place.caller != 0 || tensor.framework == Framework::kTensorFlow, &place.inner,
      [](const stacks::InnerFrames& inner, uint64_t with_self) {
        return stacks::hash_modules(*stacks::known_interpreter(), inner, with_self);
      }};
  if (!tables->enter(caller, tensor, recent_ns())) [[unlikely]]
    enter_slowly(*tables, caller, place, tensor, records_gradients);
  // The program's own thread waits for the search, and a backward() would not.
  if (tables->wants_search() && place.caller == 0) [[unlikely]]
    own_tracker()->occasions.site_has_doubled.load()();
}

[[gnu::hot, gnu::flatten]] void tensor_freed(uint64_t address) noexcept {
  tensors::Tables* tables = own_tensor_tables();
  if (tables == nullptr || address == 0 || is_shutting_down(stacks::known_interpreter()))
      [[unlikely]]
    return;
  const InsideHook inside;
  tables->strike(address, recent_ns());
}

void ordered_tensor_made(Framework framework, uint64_t address, uint64_t bytes, CUstream stream,
                         CUmemoryPool pool, bool (*records_gradients)()) noexcept {
  const InsideHook inside;
  quietly([&] {
    if (open_tensor_tables() == nullptr || is_capturing(stream)) return;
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
    tensors::Tables* tables = open_tensor_tables();
    if (const Place place; tables != nullptr && place.frames != 0) {
      own_tracker()->waiting_call = place.stack(*tables);
      own_tracker()->clock.note_call();
    }
  });
}

void begin_backward() noexcept {
  note_waiting_call();
  const InsideHook inside;
  if (!serves_callers && own_tensor_tables() != nullptr) own_tensor_tables()->begin_backward();
}

void end_backward() noexcept {
  const InsideHook inside;
  if (!serves_callers && own_tensor_tables() != nullptr) own_tensor_tables()->end_backward();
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

tensors::Origin tensor_origin(tensors::Tables& tables, Framework framework) {
  return Place(framework).origin(tables);
}

}  // namespace cudaclean::tracking
