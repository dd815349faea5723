#include "keepers/keepers.h"

#include <sys/prctl.h>

#include "keepers/python_side.h"
#include "support/own_thread.h"
#include "support/settings.h"
#include "support/under_check.h"
#include "tracking/failure_message.h"
#include "tracking/tensor_calls.h"

namespace cudaclean::keepers {
namespace {

using namespace std::chrono_literals;

// Under `check`, searches may take this long, and a share of the job's time. A job's start must not
// use up what a leak needs later.
constexpr uint64_t kAllowanceNs = 750'000'000;
constexpr uint64_t kAllowanceForGrowthNs = 5'000'000'000;
constexpr uint64_t kOnePartIn = 32;
// The allocating thread has its pool's lock, which whoever has the GIL may be waiting for.
constexpr auto kLongestWaitForPause = 500ms;
constexpr uint64_t kFewPinned = 4;
constexpr uint64_t kManyPinned = 16;

struct Searcher {
  const python::Api* api = nullptr;
  std::atomic<bool> can_run{false};
  std::atomic<bool> is_busy{false};
  std::atomic<bool> is_closed{false};  // Python is exiting
  std::atomic<bool> watches_exit{false};
  std::atomic<bool> has_run_out{false};
  std::atomic<uint64_t> spent_ns{0};
  std::atomic<uint64_t> pinned_searched{kFewPinned / 2};
  Occasion occasion = Occasion::kCheck;  // of the thread that is busy
};
constinit Searcher searcher;

[[gnu::noinline]] void note_outcome(Outcome outcome, uint64_t spent_ns,
                                    Occasion occasion) noexcept {
  searcher.spent_ns += spent_ns;
  tracking::quietly([&] {
    if (tensors::Tables* tables = tracking::open_tensor_tables())
      tables->end_search(outcome, spent_ns, occasion == Occasion::kAsked);
  });
}

// With the GIL.
void search_and_note(Occasion occasion) {
  const uint64_t began_ns = now_ns();
  const Outcome outcome = search(*searcher.api, occasion);
  note_outcome(outcome, now_ns() - began_ns, occasion);
}

// A thread of ours has no trace function, compiler hook or mode of the program's, and gets no
// KeyboardInterrupt. See python_side.h for why it has nothing to clean up.
void* run_search(void* /*unused*/) {
  prctl(PR_SET_NAME, "cudaclean-find");
  if (!searcher.is_closed && searcher.api->Py_IsInitialized() != 0) {
    const int state = searcher.api->PyGILState_Ensure();
    if (!searcher.is_closed) search_and_note(searcher.occasion);
    searcher.api->PyGILState_Release(state);
  }
  program_is_paused.set();
  searcher.is_busy = false;
  return nullptr;
}

// False if the last one has not ended.
bool start_search(Occasion occasion) {
  if (searcher.is_closed || searcher.is_busy.exchange(true)) return false;
  searcher.occasion = occasion;
  program_is_paused.reset();
  if (start_own_thread(run_search)) return true;
  note_outcome(Outcome::kFailed, 0, occasion);
  program_is_paused.set();
  searcher.is_busy = false;
  return true;
}

// The calling thread waits, or a short loop would be over before the search began.
bool search_for_check(uint64_t allowance_ns) {
  const KeepErrno keep_errno;
  const uint64_t elapsed_ns = now_ns() - tracking::own_tracker()->writer.header().created_ns;
  if (searcher.spent_ns > allowance_ns + elapsed_ns / kOnePartIn) return false;
  // A search that has just let go of the GIL may not have ended yet.
  const bool may_wait = searcher.api->PyGILState_Check() == 0;
  const Deadline deadline(may_wait ? kLongestWaitForPause : 0ms);
  while (!start_search(Occasion::kCheck)) {
    if (searcher.is_closed || deadline.passed()) return false;
    sleep_for(1ms);
  }
  program_is_paused.wait(deadline.left());
  return true;
}

void on_site_doubled() noexcept {
  const bool grows = tracking::own_tensor_tables()->take_wish() == tensors::Wish::kForGrowth;
  search_for_check(grows ? kAllowanceForGrowthNs : kAllowanceNs);
}

void on_pinned_memory() noexcept {
  const uint64_t count = tracking::Locked()->allocations.in(tracking::Space::kHostPointer).size();
  const tensors::Tables* tables = tracking::own_tensor_tables();
  if (tables != nullptr && count >= 2 * searcher.pinned_searched &&
      search_for_check(count > kManyPinned ? kAllowanceForGrowthNs : kAllowanceNs))
    searcher.pinned_searched = count;
}

// On the main thread, with the GIL, among the program's own exit handlers. A forked child has
// inherited this, but no tensor file.
void on_exit() {
  searcher.is_closed = true;
  if (tracking::own_tensor_tables() == nullptr) return;
  if (searcher.has_run_out && tracking::quietly([] { return ends_out_of_memory(*searcher.api); })) {
    search_and_note(Occasion::kFailure);
    if (!under_check::is_on()) tracking::quietly(tracking::tell_of_keeper);  // check tells it
  } else if (under_check::is_on()) {
    search_and_note(Occasion::kExitUnderCheck);
  }
}

// Python makes pending calls on its main thread, at the latest just before its exit handlers.
void watch_exit() {
  const KeepErrno keep_errno;
  if (searcher.api->Py_IsInitialized() == 0 || searcher.watches_exit.exchange(true)) return;
  const auto call = [](void* /*unused*/) {
    call_at_exit(*searcher.api, on_exit);
    return 0;
  };
  if (searcher.api->Py_AddPendingCall(call, nullptr) != 0) searcher.watches_exit = false;
}

void on_ran_out() noexcept {
  searcher.has_run_out = true;
  watch_exit();
}

ledger::Flag readiness(const python::Api* python) {
  const stacks::Interpreter* interpreter = stacks::known_interpreter();
  if (!settings().keepers) return ledger::kKeepersOff;
  // Python 3.11.0 shows other threads' frames while it tears them down.
  if (python == nullptr || interpreter == nullptr ||
      std::string_view(python->Py_GetVersion()).starts_with("3.11.0"))
    return ledger::kNoPythonToSearch;
  // A build without the GIL has more in front of an object's type than its count of references.
  return interpreter->layout.object_type != sizeof(void*) ? ledger::kNoGil : ledger::kCanSearch;
}

}  // namespace

void start(const python::Api* python) {
  searcher.api = python;
  tracking::Tracker& tracker = *tracking::own_tracker();
  const ledger::Flag flag = readiness(python);
  set_flag(tracker.writer.header(), flag);
  if (flag != ledger::kCanSearch) return;
  searcher.can_run = true;
  tracker.occasions.ran_out = on_ran_out;
  if (!under_check::is_on()) return;
  tracker.occasions.site_has_doubled = on_site_doubled;
  tracker.occasions.pinned_memory_made = on_pinned_memory;
  watch_exit();
}

void answer_owner() {
  const ShortText<PATH_MAX> request(tracking::own_tracker()->writer.file().path(),
                                    ledger::kAskSuffix);
  if (!searcher.can_run || searcher.is_busy || tracking::own_tensor_tables() == nullptr ||
      access(request.c_str(), F_OK) != 0)
    return;
  watch_exit();
  if (start_search(Occasion::kAsked)) unlink(request.c_str());
}

}  // namespace cudaclean::keepers
