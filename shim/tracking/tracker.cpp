#include "tracking/tracker.h"

#include <sys/mman.h>
#include <sys/prctl.h>

#include "clock.h"
#include "stacks/fork_gate.h"
#include "stacks/native.h"
#include "support/log.h"
#include "support/settings.h"

namespace cudaclean::tracking {
namespace {

// In a page that the kernel clears in every child, also after _Fork and raw clone, which run no
// fork handler.
struct Owned {
  Tracker* tracker = nullptr;
  pid_t pid = 0;
  bool wiped_on_fork = false;
};
std::atomic<Owned*> owned{nullptr};
std::atomic<bool> exact{true};

// Without these, a leak checker would report the tracker in a child, where that page is clear.
struct Kept {
  const Tracker* tracker;
  const Kept* older;
};
const Kept* volatile kept = nullptr;

struct RecentStack {
  uint64_t hash;
  Ref stack;
};
struct ThreadCache {
  int32_t id;
  Ref name;
  RecentStack recent[16];
};
thread_local ThreadCache this_thread{};

void describe_this_thread() {
  constexpr size_t kMostTexts = 16384;  // a job may name each of its threads anew
  char name[17] = {};
  prctl(PR_GET_NAME, name);
  this_thread.id = static_cast<int32_t>(syscall(SYS_gettid));
  const Locked tracker;
  if (tracker->writer.text_count() < kMostTexts) this_thread.name = tracker->writer.intern(name);
}

Ref current_stack() {
  const stacks::CapturePermit permit;
  if (!permit) return 0;
  const stacks::Capture capture;
  RecentStack& recent = this_thread.recent[(capture.hash() >> 32) % std::size(this_thread.recent)];
  if (recent.hash == capture.hash()) return recent.stack;
  const auto find = [](uint64_t hash) { return Locked()->stacks.find(hash); };
  Ref stack = find(capture.hash());
  if (stack == 0 && !Locked()->writer.takes_no_more_detail()) {
    const NoCancel no_cancel;
    const stacks::Described described = capture.describe(find);
    stack = Locked(described.most_bytes())->stacks.add(capture.hash(), described);
  }
  if (stack == 0 && Locked()->writer.takes_no_more_detail()) {
    stacks::note_unwound_through_unknown();
    own_tracker()->writer.file().warn_once(
        "no new stack fits the ledger in", "the program has too many distinct ones",
        "The job runs on. Its ledger keeps exact sizes, and is marked incomplete.");
  }
  recent = {capture.hash(), stack};
  return stack;
}

}  // namespace

void start_tracker(const ledger::Header& initial) {
  void* page =
      mmap(nullptr, sizeof(Owned), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) throw std::bad_alloc();
  const bool wiped_on_fork = madvise(page, sizeof(Owned), MADV_WIPEONFORK) == 0;
  this_thread = {};
  owned = new (page) Owned{new Tracker(settings().ledger_folder, initial), getpid(), wiped_on_fork};
  kept = new (std::nothrow) Kept{owned.load()->tracker, kept};
  if (!settings().tensors) set_flag(own_tracker()->writer.header(), ledger::kTensorsOff);
  if (const std::string& own = settings().own_code; !own.empty()) {
    const Locked tracker(own.size() + 1024);
    tracker->writer.append(ledger::OwnCode{{}, tracker->writer.intern(own), 0});
  }
}

[[gnu::hot]] Tracker* own_tracker() {
  const Owned* state = owned.load(std::memory_order_acquire);
  if (state != nullptr && state->wiped_on_fork) [[likely]]
    return state->tracker;
  return state != nullptr && state->pid == getpid() ? state->tracker : nullptr;
}

ledger::Header* own_header() {
  Tracker* tracker = own_tracker();
  return tracker != nullptr && owned.load()->pid == getpid() ? &tracker->writer.header() : nullptr;
}

[[gnu::hot]] tensors::Tables* own_tensor_tables() {
  const Tracker* tracker = own_tracker();
  return tracker != nullptr ? tracker->tensors.load(std::memory_order_acquire) : nullptr;
}

void restore_files_if_removed() {
  own_tracker()->writer.file().restore_if_removed();
  if (tensors::Tables* tables = own_tensor_tables()) tables->file().restore_if_removed();
}

bool may_have_memory() {
  return own_tracker()->contexts.any_is_active() || own_tracker()->tables.any_is_live() || !exact;
}

void give_up_on_exactness() noexcept {
  if (Tracker* tracker = own_tracker()) set_flag(tracker->writer.header(), ledger::kIncomplete);
  if (exact.exchange(false)) {
    log::warn("ran out of host memory. The job runs on, and its ledger is marked incomplete.");
  }
}

bool is_exact() { return exact; }

Origin capture_origin() {
  if (this_thread.id == 0) describe_this_thread();
  const bool wanted = settings().native_stacks || settings().python_stacks;
  const Ref stack = wanted ? current_stack() : 0;
  return {stack, this_thread.name, this_thread.id, now_ns()};
}

}  // namespace cudaclean::tracking
