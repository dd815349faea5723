#include "start/start.h"

#include <cstdlib>

#include "driver/driver.h"
#include "ending/ending.h"
#include "ending/exit_handlers.h"
#include "ending/python_shutdown.h"
#include "ending/thread_position.h"
#include "event.h"
#include "fork/device_files.h"
#include "fork/guard.h"
#include "history/saver.h"
#include "keepers/keepers.h"
#include "pools/pools.h"
#include "stacks/interpreter.h"
#include "stacks/native.h"
#include "start/thread.h"
#include "support/fork_handlers.h"
#include "support/log.h"
#include "support/own_stack.h"
#include "support/settings.h"
#include "support/under_check.h"
#include "tracking/placement.h"

namespace cudaclean::start {
namespace {

using tracking::Phase;

std::atomic<pid_t> cuda_owner{0};  // the process in which CUDA came up
Event started;
std::atomic<bool> saw_cu_init{false};
std::atomic<bool> fork_explained{false};

void start_in_order() {
  load_settings();
  under_check::tell_if_out_of_sight(settings().ledger_folder, settings().job);
  ledger::Header header = ledger::describe_this_process(settings().job);
  tracking::describe_gpus(header);
  tracking::start_tracker(header);
  history::start();
  tracking::own_tracker()->phase = Phase::kTracking;
  forks::learn_device_files();
  forks::close_device_files_on_exec();
  on_every_fork(nullptr, nullptr, [] { ending::the_ending.signals().give_back(); });
  forks::guard_forks();
  start_thread(true);  // first, so that no child inherits a half-read task limit
  on_every_fork(nullptr, nullptr, [] {
    const KeepErrno keep_errno;
    on_own_stack([] { start_thread(false); });
  });
  ending::learn_code_ranges();
  if (!saw_cu_init) ending::release_before_older_handlers();
  ending::the_ending.signals().take();
  log::info("tracking in %s", tracking::own_tracker()->writer.file().path().c_str());
}

// Throwing needs memory too. The C++ runtime's reserve for that is taken at load, and a process
// that was already short then has none.
bool has_memory() {
  void* volatile probe = std::malloc(4096);
  const bool given = probe != nullptr;
  std::free(probe);
  return given;
}

void start() {
  if (started.is_set()) return;
  const KeepErrno keep_errno;
  const NoCancel no_cancel;
  if (!has_memory() && cuda_owner == 0) {
    log::warn("cannot start (out of host memory). The job runs on without cudaclean.");
    started.set();
    return;
  }
  bool first = false;
  try {
    // All that needs the loader's main lock comes before any thread can be made to wait for us:
    // the waiting one may be a library's constructor, which holds that lock.
    driver::api();
    stacks::load_unwinder();
    ending::find_python();
    pid_t nobody = 0;
    first = cuda_owner.compare_exchange_strong(nobody, getpid());
    if (first) start_in_order();
  } catch (const std::exception& error) {
    if (tracking::own_tracker() != nullptr) {
      tracking::give_up_on_exactness();
    } else {
      log::warn("cannot start (%s). The job runs on without cudaclean.", error.what());
    }
    first = true;
  }
  if (first) started.set();
  // Not left to the first capture: a constructor may be waiting for the thread that makes it.
  if (first && tracking::own_tracker() != nullptr && settings().python_stacks)
    tracking::quietly(stacks::look_for_interpreter);
  if (first && tracking::own_tracker() != nullptr) keepers::start(ending::python_api());
  if (first) pools::look_for_pools();
  started.wait(std::chrono::seconds(10));
}

Phase current_phase() {
  const tracking::Tracker* tracker = tracking::own_tracker();
  return tracker != nullptr ? tracker->phase.load(std::memory_order_acquire) : Phase::kUntracked;
}

bool in_forked_child() { return cuda_owner != 0 && cuda_owner != getpid(); }

}  // namespace

Phase phase() {
  if (!started.is_set() && !in_forked_child()) {
    // The driver may have been initialised where we could not see it.
    CUcontext context = nullptr;
    bool is_up = false;
    tracking::quietly([&] { is_up = driver::api().cuCtxGetCurrent(&context) == CUDA_SUCCESS; });
    if (is_up) start();
  }
  return current_phase();
}

CUresult initialise(CUresult (*real)(unsigned), unsigned flags) {
  if (current_phase() == Phase::kReleased) return CUDA_ERROR_DEINITIALIZED;
  CUresult result = CUDA_SUCCESS;
  saw_cu_init = true;
  {
    const ending::DriverStarting watch_exit_handlers;
    result = real(flags);
  }
  // In a forked child a failure is no fault yet: Triton's compile workers only ask for a driver.
  if (result == CUDA_SUCCESS && !in_forked_child()) start();
  return result;
}

void explain_if_forked(CUresult result) noexcept {
  if (result == CUDA_SUCCESS || !in_forked_child() || fork_explained.exchange(true)) {
    return;
  }
  log::warn(
      "pid %d called CUDA, but was forked after pid %d had initialised it, and CUDA does not work "
      "in such a child. Start workers with the \"spawn\" method, or fork before the first CUDA "
      "call.",
      getpid(), cuda_owner.load());
  tracking::quietly([] {
    ledger::Header header = ledger::describe_this_process(settings().job);
    header.flags = ledger::kCudaAfterFork;
    tracking::start_tracker(header);
  });
}

}  // namespace cudaclean::start
