#include "tracking/out_of_memory.h"

#include "driver/driver.h"
#include "stacks/fork_gate.h"
#include "stacks/native.h"
#include "support/own_stack.h"
#include "tracking/failure_message.h"
#include "tracking/memory_calls.h"
#include "tracking/sites_at_failure.h"
#include "tracking/tensor_calls.h"

namespace cudaclean::tracking {
namespace {

using ledger::Failure;
using ledger::OutOfMemory;
using ledger::Refusal;

void write_down(Failure failure) {
  const Locked tracker;
  ledger::Header& header = tracker->writer.header();
  if (failure.gpu < ledger::kMaxGpus) failure.live_bytes = header.gpus[failure.gpu].live_bytes;
  ledger::Failures& all = header.out_of_memory;
  if (all.count == 0) all.first = failure;
  all.latest[all.count % ledger::kLatestFailures] = failure;
  ledger::publish(all.count, all.count + 1);
}

// Until a pool has told of a tensor, nothing shows that it will tell of a failure.
bool pool_will_tell() {
  tensors::Tables* tables = own_tensor_tables();
  const stacks::CapturePermit permit;
  if (tables == nullptr || tables->status().clock == 0 || !permit) return false;
  std::array<void*, 24> room{};
  const std::span<void*> frames = stacks::capture_native(room);
  for (void* frame : frames) {
    if (const auto object = LoadedObject::containing(frame)) stacks::note_unwound_through(*object);
  }
  const auto pools = Locked()->pool_code;
  return std::ranges::any_of(frames, [&](void* frame) {
    return std::ranges::any_of(pools, [&](const AddressRange& code) {
      return code.contains(reinterpret_cast<uintptr_t>(frame));
    });
  });
}

// Unknown unless the current context is on that GPU.
uint64_t free_by_driver(uint8_t gpu) {
  if (destination_of({Kind::kDevice}).gpu != gpu) return ledger::kUnknownBytes;
  const RelaxedCapture relaxed;
  size_t free = 0;
  size_t total = 0;
  return relaxed && driver::api().cuMemGetInfo_v2(&free, &total) == CUDA_SUCCESS
             ? free
             : ledger::kUnknownBytes;
}

// Threads that fail at once each get their own message.
class Turn : Pinned {
 public:
  explicit Turn(const Deadline& deadline) {
    while (!(has_come_ = !own_tracker()->tells_of_failure.exchange(true)) && !deadline.passed())
      sleep_for(std::chrono::milliseconds(1));
  }
  ~Turn() {
    if (has_come_) own_tracker()->tells_of_failure = false;
  }
  explicit operator bool() const { return has_come_; }

 private:
  bool has_come_ = false;
};

// `place` tells stacks apart.
void note_oom(OutOfMemory oom, uint64_t place) {
  tensors::Tables* tables = oom.gpu < ledger::kMaxGpus ? open_tensor_tables() : nullptr;
  if (tables == nullptr) return;
  oom.time_ns = now_ns();
  oom.free_bytes = free_by_driver(oom.gpu);
  oom.limit_bytes = settings().limit_bytes;
  oom.own_bytes = Locked()->writer.header().gpus[oom.gpu].live_bytes;
  oom.has_sites = 1;
  settings().allocator_settings.copy(oom.allocator_settings, sizeof oom.allocator_settings - 1);
  const tensors::Failure failure = tables->look_at_failure(oom);
  const SitesAtFailure sites(failure);
  if (const stacks::Interpreter* python = stacks::known_interpreter()) {
    if (const uint64_t frames = stacks::hash_python_frames(*python)) place = frames;
  }
  const uint64_t tensors = tables->status().clock;
  bool is_news = false;
  {
    const Locked tracker;
    is_news = tracker->failure_news.admit(place, tensors + tracker->tables.last_serial());
  }
  own_tracker()->occasions.ran_out.load()();
  const Deadline deadline(settings().explain_deadline);
  const Turn turn(deadline);
  if (turn) {
    sites.write_down();
    tables->note_failure(failure);
    set_flag(*own_header(), ledger::kRanOut);
  }
  if (!is_news) return;
  tell_of(oom, *tables, turn ? deadline.left() : std::chrono::nanoseconds());
  if (turn) own_tracker()->occasions.told_of_failure.load()();
}

}  // namespace

void out_of_memory(Refusal refusal, Kind kind, uint8_t gpu, uint64_t bytes) noexcept {
  quietly([&] {
    const Origin origin = capture_origin();
    write_down({origin.time_ns, bytes, 0, origin.stack, origin.thread, refusal, kind, gpu, {}});
    if (const auto user = ordered_user.load(); user && kind == Kind::kStreamOrdered)
      return pool_out_of_memory(*user, gpu, bytes, ledger::kUnknownBytes);
    if (refusal != Refusal::kContext && kind != Kind::kStreamOrdered && pool_will_tell()) return;
    OutOfMemory oom{};
    oom.asked_bytes = bytes;
    oom.gpu = gpu;
    oom.stack = origin.stack;
    note_oom(oom, origin.stack);
  });
}

void pool_out_of_memory(Framework framework, uint8_t gpu, uint64_t bytes,
                        uint64_t reserved_bytes) noexcept {
  const InsideHook inside;
  with_room([&] {
    return quietly([&] {
      tensors::Tables* tables = open_tensor_tables();
      if (tables == nullptr) return false;
      OutOfMemory oom{};
      oom.asked_bytes = bytes;
      oom.gpu = gpu;
      const tensors::Origin origin = tensor_origin(*tables, framework);
      oom.stack = origin.stack;
      oom.flags = origin.flags;
      oom.by_pool = 1;
      oom.reserved_bytes = reserved_bytes;
      note_oom(oom, oom.stack);
      return true;
    });
  });
}

void note_pool_code(Framework framework, AddressRange code) {
  Locked()->pool_code[static_cast<size_t>(framework)] = code;
}

}  // namespace cudaclean::tracking
