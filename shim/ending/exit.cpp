#include "ending/exit.h"

#include <cxxabi.h>

#include <cstdio>
#include <cstdlib>

#include "ending/faults.h"
#include "ending/hold.h"
#include "ending/python_shutdown.h"
#include "ending/release.h"
#include "ending/signals.h"
#include "ending/warden.h"
#include "event.h"
#include "orphans/witness.h"
#include "support/loaded_objects.h"
#include "support/log.h"
#include "support/settings.h"
#include "tracking/tracker.h"

namespace cudaclean::ending {
namespace {

using ledger::End;
using ledger::Release;
using orphans::testify;
using orphans::Testimony;
using std::chrono::milliseconds;

thread_local bool in_cu_init = false;
thread_local int handlers_added = 0;
thread_local void* driver_handle = nullptr;  // what the driver registers its handlers under
std::atomic<int> calls_bracketed{0};
std::atomic<bool> releasing_wanted{false};
std::atomic<Afterwards> afterwards{Afterwards::kProgramRunsOn};
constexpr int kNotExiting = -1;
std::atomic<int> exit_status{kNotExiting};
Event release_over;
Event driver_shut_down;

void note_end(End how, int status) {
  ledger::Header* header = tracking::own_header();
  if (header == nullptr) return;
  yield_to_fatal_signal();
  ledger::Ending& ending = header->ending;
  ending.status = status & 0xff;
  ending.seen_ns = now_ns();
  if (ending.exiting_ns == 0) ending.exiting_ns = ending.seen_ns;
  if (ending.how == End::kNone) ledger::publish(ending.how, how);
}

void release_once(int status, Afterwards what_follows) {
  note_end(End::kExit, status);
  // exit() from inside a driver call, by way of a signal handler, leaves the driver unusable.
  if (tracking::own_header() == nullptr || InsideHook::now() || !releasing_wanted.exchange(false)) {
    return;
  }
  tracking::own_tracker()->writer.file().restore_if_removed();
  if (!settings().release) {
    tracking::own_header()->ending.release = Release::kOff;
    return;
  }
  afterwards = what_follows;
  exempt_this_thread();
  if (ask_warden(Task::kReleaseAtExit, status)) {
    release_over.wait(settings().release_deadline + milliseconds(500));
  }
  yield_to_fatal_signal();
}

void before_driver_shuts_down(int status, void* /*unused*/) {
  release_once(status, Afterwards::kProgramRunsOn);
}

// From here on the program's threads see just what they would have seen without us.
void after_driver_shut_down(int /*status*/, void* /*unused*/) {
  if (!release_over.is_set()) return;
  stop_crashing_threads(false);
  stop_catching_faults();
  resume_program_threads();
  driver_shut_down.set();
}

// Handlers from before main() run with their library's destructors, out of their turn. So ours
// are also registered as the driver's. Those would run at a dlclose too, which is no exit.
template <void (*kHandler)(int, void*)>
void register_as_drivers() {
  const auto run = [](void* /*unused*/) {
    if (exit_has_begun()) kHandler(exit_status, nullptr);
  };
  abi::__cxa_atexit(run, nullptr, driver_handle);
}

void after_everything(int status, void* /*unused*/) {
  release_once(status, Afterwards::kNothingRuns);
  testify(Testimony::kLeft);
}

// A return from main calls exit() inside the C library. That first destroys the thread's
// thread-locals, and a handler added then is the newest: it runs first, and is told the status.
struct MainThreadMark {
  ~MainThreadMark() {
    on_exit([](int status, void* /*unused*/) { note_exit_begun(status); }, nullptr);
  }
};

// On a thread of its own, as it may wait for a lock or a full pipe for good.
template <void (*kFlush)()>
void try_to_flush() {
  static Event done;
  const auto run = [](void* /*unused*/) -> void* {
    kFlush();
    done.set();
    return nullptr;
  };
  if (start_own_thread(run)) done.wait(std::chrono::seconds(1));
}

void flush_c_streams() { fcloseall(); }  // as exit() does

// Registered before the C library registers the running of destructors, so it runs after them.
[[gnu::constructor]] void be_last_at_exit() {
  on_exit(after_everything, nullptr);
  thread_local const MainThreadMark mark;
}

}  // namespace

// Some libraries call cuInit all the time, and each handler costs memory.
DriverStarting::DriverStarting() {
  constexpr int kMostCalls = 64;
  if (calls_bracketed >= kMostCalls) return;
  ++calls_bracketed;
  const KeepErrno keep_errno;
  on_exit(after_driver_shut_down, nullptr);
  handlers_added = 0;
  driver_handle = nullptr;
  in_cu_init = true;
}

DriverStarting::~DriverStarting() {
  const KeepErrno keep_errno;
  if (std::exchange(in_cu_init, false) && handlers_added > 0) {
    if (driver_handle != nullptr) register_as_drivers<before_driver_shuts_down>();
    on_exit(before_driver_shuts_down, nullptr);
  }
}

void note_exit_handler_added(void* owner) {
  if (!in_cu_init) return;
  ++handlers_added;
  if (driver_handle != nullptr) return;
  const KeepErrno keep_errno;
  const auto object = LoadedObject::containing(owner);
  if (!object || !object->file_name().starts_with("libcuda.so")) return;
  driver_handle = owner;
  register_as_drivers<after_driver_shut_down>();
}

void release_at_exit() {
  releasing_wanted = true;
  if (calls_bracketed == 0) on_exit(before_driver_shuts_down, nullptr);  // we did not see cuInit
}

void note_exit_begun(int status) {
  ledger::Header* header = tracking::own_header();
  if (header == nullptr) return;
  exit_status = status & 0xff;
  if (header->ending.exiting_ns == 0) ledger::publish(header->ending.exiting_ns, now_ns());
}

bool exit_has_begun() { return exit_status != kNotExiting; }

void cut_exit_short() {
  constexpr int kTimedOut = 124;  // as timeout(1) has it
  yield_to_fatal_signal();
  testify(Testimony::kCutShort);
  try_to_flush<flush_python_streams>();
  try_to_flush<flush_c_streams>();
  const bool known = exit_has_begun();
  const int status = known ? exit_status.load() : kTimedOut;
  log::warn(
      "pid %d has been exiting for longer than CUDACLEAN_EXIT_DEADLINE. Ending it with %s %d.",
      getpid(), known ? "its own status," : "status", status);
  note_end(End::kExit, status);
  releasing_wanted = false;
  if (settings().release) {
    ask_warden(Task::kReleaseOverdue, status);  // refused if the exit has got that far
    release_over.wait(settings().release_deadline + milliseconds(500));
  } else {
    tracking::own_header()->ending.release = Release::kOff;
  }
  while (true) syscall(SYS_exit_group, status);
}

void release_overdue() {
  release(Afterwards::kNothingRuns);
  release_over.set();
}

void note_immediate_exit(int status) {
  note_end(End::kImmediate, status);
  testify(Testimony::kLeft);
}

void release_and_see_exit_through(int status) {
  const Release result = release(afterwards);
  release_over.set();
  // The exit may need a lock that a held thread has.
  const auto deadline = settings().release_deadline;
  driver_shut_down.wait(afterwards == Afterwards::kNothingRuns ? deadline : milliseconds(100));
  resume_program_threads();
  if (result != Release::kTimedOut && result != Release::kFaulted) return;

  // The driver is wedged, and may hang in its own handler or in any later call.
  if (driver_shut_down.wait(deadline)) sleep_for(10 * deadline);
  flush_c_streams();
  testify(Testimony::kLeft);
  syscall(SYS_exit_group, status);
}

}  // namespace cudaclean::ending
