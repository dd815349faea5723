#include "lifecycle/start.h"

#include <cstdlib>

#include "driver/driver.h"
#include "lifecycle/device_files.h"
#include "lifecycle/exit.h"
#include "lifecycle/fork.h"
#include "lifecycle/python_shutdown.h"
#include "lifecycle/signals.h"
#include "lifecycle/thread_position.h"
#include "lifecycle/warden.h"
#include "lifecycle/watcher.h"
#include "stacks/native.h"
#include "support/event.h"
#include "support/log.h"
#include "support/settings.h"
#include "tracking/placement.h"

namespace cudaclean::lifecycle {
namespace {

std::atomic<pid_t> cuda_owner{0};  // the process in which CUDA came up
Event started;
std::atomic<Phase> current{Phase::kUntracked};

void start_in_order() {
  load_settings();
  ledger::Header header = ledger::describe_this_process(settings().job);
  tracking::describe_gpus(header);
  tracking::start_tracker(header);
  current = Phase::kTracking;
  learn_device_files();
  close_device_files_on_exec();
  guard_forks();
  learn_code_ranges();
  if (start_warden()) {
    release_at_exit();
    take_fatal_signals();
    start_watcher();
  }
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
    find_python();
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
  started.wait(std::chrono::seconds(10));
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
  if (tracking::own_tracker() == nullptr) return Phase::kUntracked;
  return current.load(std::memory_order_acquire);
}

void enter_released_phase() { current = Phase::kReleased; }

CUresult initialise(CUresult (*real)(unsigned), unsigned flags) {
  if (current == Phase::kReleased) return CUDA_ERROR_DEINITIALIZED;
  CUresult result = CUDA_SUCCESS;
  {
    const DriverStarting watch_exit_handlers;
    result = real(flags);
  }
  // In a forked child a failure is no fault yet: Triton's compile workers only ask for a driver.
  if (result == CUDA_SUCCESS && !in_forked_child()) start();
  return result;
}

void explain_if_forked(CUresult result) noexcept {
  if (result == CUDA_SUCCESS || !in_forked_child() ||
      current.exchange(Phase::kUntracked) == Phase::kUntracked) {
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

}  // namespace cudaclean::lifecycle
