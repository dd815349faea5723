// Runs in signal handlers, and while the program's threads are held: nothing here allocates.
#include "ending/release.h"

#include <algorithm>

#include "driver/driver.h"
#include "ending/faults.h"
#include "ending/hold.h"
#include "ending/teardown.h"
#include "fork/guard.h"
#include "proc_text.h"
#include "support/log.h"
#include "support/own_thread.h"
#include "support/settings.h"
#include "tracking/tracker.h"

namespace cudaclean::ending {
namespace {

using Outcome = ledger::Release;

constexpr std::chrono::milliseconds kGentleWait(35);

// Whether the process has no thread but the caller's, the shim's and the driver's.
bool is_alone() {
  int others = -2;
  const auto count = [&](const char* id) {
    char buffer[64];
    others += static_cast<int>(
        others <= 0 &&
        !is_drivers_thread(read_start(ShortText("/proc/self/task/", id, "/stat").c_str(), buffer)));
  };
  return for_each_entry(Descriptor::open("/proc/self/task", O_RDONLY | O_DIRECTORY), count) &&
         others == 0;
}

// 0 after the last.
uint64_t active_context_after(uint64_t handle) {
  const tracking::Locked tracker(0);
  for (const auto& [next, context] : tracker->contexts.all()) {
    if (next > handle && context.active) return next;
  }
  return 0;
}

bool holds_anything() {
  if (active_context_after(0) != 0) return true;
  const tracking::Locked tracker(0);
  return !tracker->pools.empty() ||
         std::ranges::any_of(tracker->writer.header().totals,
                             [](const ledger::Total& total) { return total.live_count > 0; });
}

void record(Outcome outcome) { ledger::publish(tracking::own_header()->ending.release, outcome); }

}  // namespace

bool Release::plan(Afterwards afterwards, bool has_thread, bool may_be_gentle) {
  afterwards_ = afterwards;
  if (!settings().release) {
    record(Outcome::kOff);
    return false;
  }
  thorough_ = settings().always_release || forks::a_child_may_hold();
  if (thorough_ && !has_thread) return false;
  outcome_ = thorough_ ? Outcome::kTimedOut : Outcome::kNotNeeded;
  record(thorough_ ? Outcome::kStarted : Outcome::kNotNeeded);
  return thorough_ || (has_thread && may_be_gentle && is_alone());
}

void Release::run() {
  const Deadline deadline(settings().release_deadline);
  const auto begin = [](void* self) -> void* {
    static_cast<Release*>(self)->work();
    Event().wait();  // a thread's end would run the driver's thread destructors
    return nullptr;
  };
  if (start_own_thread(begin, this)) {
    if (!thorough_) finished_.wait(kGentleWait);
    if (thorough_ || !leave_waiting(Stage::kGivenUp)) finished_.wait(deadline.left());
    leave_waiting(Stage::kGivenUp);
  } else if (thorough_) {
    outcome_ = Outcome::kFailed;
  }
  record(outcome_);
  log::debug("release ended with result %u", static_cast<unsigned>(outcome_.load()));
}

bool Release::leave_waiting(Stage next) {
  Stage waiting = Stage::kWaiting;
  return stage_.compare_exchange_strong(waiting, next);
}

void Release::work() {
  const InsideHook inside;
  catch_faults();
  if (program_runs_on() && !tracking::is_exact()) {
    outcome_ = Outcome::kNotTried;  // later exit handlers may read host memory that we have missed
  } else if (!holds_anything()) {
    outcome_ = Outcome::kDone;
  } else if (thorough_ && !hold_program_threads(Deadline(settings().release_deadline / 4))) {
    outcome_ = Outcome::kThreadsBusy;
    resume_program_threads();
  } else if (!survives([this] { free_once_idle(); })) {
    outcome_ = Outcome::kFaulted;
  }
  stop_catching_faults();
  finished_.set();
}

// Nothing may be unmapped under a running kernel. If we were given up on meanwhile, the program is
// running again, and finds all as it was.
void Release::free_once_idle() {
  const driver::Api& cuda = driver::api();
  if (CUcontext current = nullptr; cuda.cuCtxGetCurrent(&current) == CUDA_ERROR_DEINITIALIZED) {
    outcome_ = Outcome::kDriverGone;
    return;
  }
  for (uint64_t context = 0;
       stage_ == Stage::kWaiting && (context = active_context_after(context)) != 0;) {
    cuda.cuCtxSetCurrent(reinterpret_cast<CUcontext>(context));
    cuda.cuCtxSynchronize();
  }
  if (!leave_waiting(Stage::kFreeing)) return;
  outcome_ = Outcome::kTimedOut;
  outcome_ = tear_down(program_runs_on());
}

bool Release::wedged_the_driver() const {
  return outcome_ == Outcome::kFaulted ||
         (stage_ == Stage::kFreeing && outcome_ == Outcome::kTimedOut);
}

}  // namespace cudaclean::ending
