// Runs in signal handlers, and while the program's threads are held.
#include "ending/ending.h"

#include <cstdio>

#include "ending/faults.h"
#include "ending/hold.h"
#include "ending/python_shutdown.h"
#include "ending/thread_position.h"
#include "history/saver.h"
#include "orphans/lineage.h"
#include "support/log.h"
#include "support/own_stack.h"
#include "support/own_thread.h"
#include "support/settings.h"
#include "tracking/tracker.h"

namespace cudaclean::ending {
namespace {

using namespace std::chrono_literals;
using ledger::End;
using tracking::own_header;

void mark_ledger(End how, int status) {
  ledger::Ending& ending = own_header()->ending;
  ending.status = status & 0xff;
  ending.seen_ns = now_ns();
  if (ending.exiting_ns == 0) ending.exiting_ns = ending.seen_ns;
  if (ending.how == End::kNone || how == End::kSignal) ledger::publish(ending.how, how);
}

// On a thread of its own, as it may wait for a lock or a full pipe for good.
template <auto kFlush>
void try_to_flush() {
  static Event done;
  const auto run = [](void* /*unused*/) -> void* {
    kFlush();
    done.set();
    return nullptr;
  };
  if (start_own_thread(run)) done.wait(1s);
}

[[gnu::constructor]] void note_who_loaded() { the_ending.signals().note_load(); }

}  // namespace

constinit EndOfProcess the_ending;

void EndOfProcess::set_has_thread(bool has) {
  owner_ = getpid();
  has_thread_ = has;
}

bool EndOfProcess::claim_release(Afterwards afterwards, bool may_be_gentle) {
  return owner_ == getpid() && !claimed_.exchange(true) &&
         release_.plan(afterwards, has_thread_, may_be_gentle);
}

void EndOfProcess::on_fatal_signal(int signal, siginfo_t* info, void* context) {
  const KeepErrno keep_errno;
  if (own_header() == nullptr) end_by_signal(signal);  // a child that no fork handler has seen
  on_own_stack([&] { the_ending.take_signal(signal, *info, *static_cast<ucontext_t*>(context)); });
}

void EndOfProcess::take_signal(int signal, const siginfo_t& info, const ucontext_t& context) {
  if (int none = 0; signal_.compare_exchange_strong(none, signal)) {
    mark_ledger(End::kSignal, signal);
    catch_faults();
    const bool releases = claim_release(Afterwards::kNothingRuns, !InsideHook::now());
    history::save_end();
    signal_saved_.set();
    if (!releases) end_by_signal(signal);
    release_asked_.set();
  }
  // In a driver call or in malloc, the thread has locks that a thorough release needs. It goes on
  // for an instant, and is held once it is out.
  const bool from_itself = info.si_code == SI_TKILL && info.si_pid == getpid();
  if (from_itself || !release_.is_thorough() || position_of(context) == Position::kInProgram)
    wait_for_the_end();
}

// The shim's thread ends the process, unless it takes too long.
void EndOfProcess::wait_for_the_end() {
  exempt_this_thread();
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);
  signal_saved_.wait(3s);  // a launcher passes on the signal that Slurm has sent to all
  sleep_for(release_.is_thorough() ? settings().release_deadline + 500ms : 40ms);
  end_by_signal(signal_);
}

void EndOfProcess::note_exit_begun(int status) {
  ledger::Header* header = own_header();
  if (header == nullptr) return;
  exit_status_ = status & 0xff;
  if (header->ending.exiting_ns == 0) ledger::publish(header->ending.exiting_ns, now_ns());
}

std::optional<int> EndOfProcess::exit_status() const {
  return exit_status_ >= 0 ? std::optional<int>(exit_status_) : std::nullopt;
}

void EndOfProcess::note_end(End how, int status) {
  if (own_header() == nullptr) return;
  if (signal_ != 0) wait_for_the_end();
  mark_ledger(how, status);
  history::save_end();
}

void EndOfProcess::release_at_exit(int status, Afterwards afterwards) {
  // exit() from inside a driver call, by way of a signal handler, leaves the driver unusable.
  const bool is_orderly = own_header() != nullptr && !InsideHook::now();
  if (is_orderly) on_own_stack([] { tracking::restore_files_if_removed(); });
  note_end(End::kExit, status);
  if (!is_orderly) return;
  on_own_stack([&] {
    if (!claim_release(afterwards, true)) return;
    exit_status_ = status & 0xff;
    exempt_this_thread();
    release_asked_.set();
    release_over_.wait(settings().release_deadline + 500ms);
  });
  if (signal_ != 0) wait_for_the_end();
}

// From here on the program's threads see just what they would have seen without us.
void EndOfProcess::note_driver_shut_down() {
  if (release_over_.is_set()) resume_program_threads();
  driver_shut_down_.set();
}

void EndOfProcess::serve(std::chrono::nanoseconds longest_wait) {
  if (!release_asked_.wait(longest_wait)) return;
  release_asked_.reset();
  release_.run();
  if (signal_ != 0) end_by_signal(signal_);
  release_over_.set();
  see_exit_through();
}

void EndOfProcess::see_exit_through() {
  // The exit may need a lock that a held thread has.
  driver_shut_down_.wait(release_.program_runs_on() ? 100ms : settings().release_deadline);
  resume_program_threads();
  if (!release_.program_runs_on() || !release_.wedged_the_driver() ||
      driver_shut_down_.wait(settings().release_deadline))
    return;
  log::warn(
      "the driver failed while the GPU memory of pid %d was being freed, and now hangs. Ending the "
      "process before its remaining exit handlers. To avoid this, set CUDACLEAN_RELEASE=off.",
      getpid());
  try_to_flush<fcloseall>();  // as exit() does
  orphans::the_lineage.record_the_exit(exit_status_);
  syscall(SYS_exit_group, exit_status_.load());
}

void EndOfProcess::watch_exit(bool python_shuts_down, bool work_goes_on) {
  ledger::Ending& ending = own_header()->ending;
  const std::atomic_ref since(ending.exiting_ns);
  // Python's main thread may return early, and leave the training to a thread that it waits for.
  if (python_shuts_down && work_goes_on && !exit_status() && ending.how == End::kNone) {
    since = 0;
  } else if (python_shuts_down && since == 0) {
    since = now_ns();
  }
  if (since == 0 || settings().exit_deadline == 0s) return exit_countdown_.reset();
  if (!exit_countdown_)
    exit_countdown_.emplace(syscall(SYS_gettid), read_own_sockets, settings().exit_deadline);
  exit_countdown_->look();
  if (exit_countdown_->is_due(0)) cut_exit_short();
}

void EndOfProcess::cut_exit_short() {
  constexpr int kTimedOut = 124;  // as timeout(1) has it
  orphans::the_lineage.record_end(orphans::Word::kCutShort);
  try_to_flush<flush_python_streams>();
  try_to_flush<fcloseall>();
  serve(0s);
  const int status = exit_status().value_or(kTimedOut);
  log::warn(
      "pid %d has been exiting for longer than CUDACLEAN_EXIT_DEADLINE. Ending it with %s %d.",
      getpid(), exit_status() ? "its own status," : "status", status);
  note_end(End::kExit, status);
  if (claim_release(Afterwards::kNothingRuns, false)) release_.run();
  while (true) syscall(SYS_exit_group, status);
}

}  // namespace cudaclean::ending
