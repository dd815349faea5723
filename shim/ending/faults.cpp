// Runs in signal handlers.
#include "ending/faults.h"

#include <atomic>
#include <csetjmp>

#include "ending/signals.h"

namespace cudaclean::ending {
namespace {

constexpr int kFaults[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT};
struct sigaction displaced[NSIG];
std::atomic<bool> catching{false};
thread_local sigjmp_buf* way_out = nullptr;

void on_fault(int signal, siginfo_t* info, void* context) {
  if (way_out != nullptr) siglongjmp(*way_out, 1);
  // The program's own affair: a JVM, for one, faults as a matter of course.
  const struct sigaction& theirs = displaced[signal];
  if (theirs.sa_handler == SIG_DFL || theirs.sa_handler == SIG_IGN) {
    real_sigaction(signal, &theirs);
    raise(signal);
  } else if ((theirs.sa_flags & SA_SIGINFO) != 0) {
    theirs.sa_sigaction(signal, info, context);
  } else {
    theirs.sa_handler(signal);
  }
}

}  // namespace

void catch_faults() {
  if (catching.exchange(true)) return;
  struct sigaction ours {};
  ours.sa_sigaction = on_fault;
  for (const int signal : kFaults) {
    displaced[signal] = action_of(signal);
    ours.sa_flags = SA_SIGINFO | SA_NODEFER | (displaced[signal].sa_flags & SA_ONSTACK);
    real_sigaction(signal, &ours);
  }
}

void stop_catching_faults() {
  if (!catching.exchange(false)) return;
  for (const int signal : kFaults) {
    if (action_of(signal).sa_sigaction == on_fault) real_sigaction(signal, &displaced[signal]);
  }
}

bool survives(void (*work)(void*), void* argument) {
  sigset_t faults;
  sigset_t before;
  sigemptyset(&faults);
  for (const int signal : kFaults) sigaddset(&faults, signal);
  pthread_sigmask(SIG_UNBLOCK, &faults, &before);
  sigjmp_buf landing;
  sigjmp_buf* const outer = way_out;
  volatile bool survived = false;
  if (sigsetjmp(landing, 0) == 0) {
    way_out = &landing;
    work(argument);
    survived = true;
  }
  way_out = outer;
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return survived;
}

}  // namespace cudaclean::ending
