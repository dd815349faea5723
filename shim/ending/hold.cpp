// on_hold_signal() runs in a signal handler, and the rest while threads are held with whatever
// locks they had: nothing here allocates.
#include "ending/hold.h"

#include <sys/mman.h>

#include <csignal>

#include "ending/signals.h"
#include "ending/thread_position.h"
#include "event.h"
#include "files.h"
#include "proc_text.h"
#include "support/host_state.h"
#include "support/own_stack.h"

namespace cudaclean::ending {
namespace {

using std::chrono::microseconds;
using std::chrono::milliseconds;

// glibc's signal for setuid() across threads. No program can block it or have a handler for it,
// and debuggers pass it on silently. Ours are told from glibc's by their code.
constexpr int kHoldSignal = 33;

enum class State { kToAsk, kAsked, kSettled };
struct Thread {
  int id;
  std::atomic<State> state;
  BlockedCall call;
};
constexpr size_t kMostThreads = 8192;
Thread* threads = nullptr;
size_t thread_count = 0;

thread_local bool exempt = false;
std::atomic<bool> choosy{true};
Event resumed;

struct KernelAction {
  void (*handler)(int, siginfo_t*, void*);
  unsigned long flags;
  void* restorer;
  uint64_t mask;
};
KernelAction glibcs_action;

bool must_move_on(Position position, const BlockedCall& call) {
  switch (position) {
    case Position::kInDriver:
    case Position::kInAllocator: return true;
    case Position::kInCLibrary: return choosy;
    case Position::kInRuntime: return call.number < 0;  // until it shows whose it is, or sleeps
    case Position::kInProgram:
    case Position::kDriversOwn: break;
  }
  return false;
}

void on_hold_signal(int signal, siginfo_t* info, void* context) {
  if (info->si_code != SI_QUEUE || info->si_pid != getpid()) {
    if (reinterpret_cast<uintptr_t>(glibcs_action.handler) > 1) {
      glibcs_action.handler(signal, info, context);
    }
    return;
  }
  const KeepErrno keep_errno;
  Thread& thread = *static_cast<Thread*>(info->si_value.sival_ptr);
  auto& interrupted = *static_cast<ucontext_t*>(context);
  repeat_if_interrupted(interrupted, thread.call);
  if (exempt || resumed.is_set()) {
    thread.state = State::kSettled;
    return;
  }
  Position position{};
  on_own_stack([&] { position = position_of(interrupted); });
  if (must_move_on(position, thread.call)) {
    thread.state = State::kToAsk;
    return;
  }
  thread.state = State::kSettled;
  if (position != Position::kDriversOwn) resumed.wait();
}

// The C library refuses this signal, so its own entry serves as the pattern for ours.
bool install_handler() {
  if (syscall(SYS_rt_sigaction, kHoldSignal, nullptr, &glibcs_action, 8) != 0 ||
      (glibcs_action.flags & SA_SIGINFO) == 0) {
    return false;
  }
  KernelAction ours = glibcs_action;
  ours.handler = on_hold_signal;
  ours.flags = (ours.flags & ~SA_ONSTACK) | SA_RESTART | signal_stack_flag();
  ours.mask = ~uint64_t{0};  // a held thread runs none of the program's handlers
  return syscall(SYS_rt_sigaction, kHoldSignal, &ours, nullptr, 8) == 0;
}

void ask(Thread& thread) {
  thread.call = blocked_call_of(thread.id);
  thread.state = State::kAsked;
  siginfo_t info{};
  info.si_signo = kHoldSignal;
  info.si_code = SI_QUEUE;
  info.si_pid = getpid();
  info.si_value.sival_ptr = &thread;
  if (syscall(SYS_rt_tgsigqueueinfo, getpid(), thread.id, kHoldSignal, &info) != 0) {
    thread.state = State::kToAsk;
  }
}

// Asks if need be. True if the thread needs no more waiting for.
bool is_settled(int id) {
  Thread* thread = threads;
  while (thread != threads + thread_count && thread->id != id) ++thread;
  if (thread == threads + kMostThreads) return false;
  if (thread == threads + thread_count) {
    thread->id = id;
    ++thread_count;
  }
  if (thread->state == State::kSettled) return true;
  // A main thread that has left stays listed, and io_uring's workers take no signals.
  constexpr uint64_t kIoWorker = 0x10;
  const auto stat = read_stat(ShortText("/proc/self/task/", id, "/stat").c_str());
  if (stat && (stat->state == 'Z' || (stat->flags & kIoWorker) != 0)) return true;
  if (thread->state == State::kToAsk) ask(*thread);
  return false;
}

}  // namespace

void exempt_this_thread() { exempt = true; }

bool hold_program_threads(const Deadline& deadline) {
  exempt_this_thread();
  void* table = mmap(nullptr, kMostThreads * sizeof(Thread), PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (table == MAP_FAILED || !install_handler()) return false;
  threads = static_cast<Thread*>(table);
  const Deadline settle_for_less(milliseconds(20));
  // One quiet round is not enough: a thread may start another just before it is held.
  for (int quiet_rounds = 0; quiet_rounds < 2;) {
    choosy = !settle_for_less.passed();
    bool all_settled = true;
    const bool listed = for_each_entry(
        Descriptor::open("/proc/self/task", O_RDONLY | O_DIRECTORY),
        [&](const char* name) { all_settled &= is_settled(leading_number<int>(name)); });
    if (!listed || (!all_settled && deadline.passed())) return false;
    quiet_rounds = all_settled ? quiet_rounds + 1 : 0;
    if (!all_settled) sleep_for(microseconds(100));
  }
  return true;
}

void resume_program_threads() { resumed.set(); }

}  // namespace cudaclean::ending
