// Runs in signal handlers, and in forked and vforked children.
#include "ending/signals.h"

#include "files.h"
#include "proc_text.h"
#include "tracking/tracker.h"

namespace cudaclean::ending {
namespace {

constexpr int kFatal[] = {SIGINT, SIGTERM, SIGHUP};

bool is_fatal(int signal) { return signal == SIGINT || signal == SIGTERM || signal == SIGHUP; }

bool is_being_debugged() {
  char buffer[32];
  const auto tracer = static_cast<int>(read_field("/proc/self/status", "TracerPid:"));
  const std::string_view name = read_start(ShortText("/proc/", tracer, "/comm").c_str(), buffer);
  return name.find("gdb") != name.npos || name.find("lldb") != name.npos;
}

}  // namespace

struct sigaction action_of(int signal) {
  struct sigaction found {};
  real_sigaction(signal, nullptr, &found);
  return found;
}

void end_by_signal(int signal) {
  struct sigaction standard {};
  real_sigaction(signal, &standard);
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, signal);
  pthread_sigmask(SIG_UNBLOCK, &only, nullptr);
  if (syscall(SYS_tgkill, getpid(), syscall(SYS_gettid), signal) != 0) {
    syscall(SYS_kill, getpid(), signal);
  }
  while (true) syscall(SYS_exit_group, 128 + signal);
}

void FatalSignals::take_if_default(int signal) {
  const KeepErrno keep_errno;
  if (!taking_ || tracking::own_header() == nullptr) return;
  if (struct sigaction found = action_of(signal); found.sa_handler == SIG_DFL) {
    shown_[signal] = found;
    struct sigaction ours {};
    ours.sa_sigaction = handler_;
    ours.sa_flags = SA_SIGINFO | signal_stack_flag();
    sigfillset(&ours.sa_mask);
    real_sigaction(signal, &ours, &found);
    if (found.sa_handler != SIG_DFL) real_sigaction(signal, &found);  // we lost a race
  }
  if (signal == SIGTERM)
    set_flag(*tracking::own_header(), ledger::kShimHasTerm, is_ours(action_of(signal)));
}

void FatalSignals::take() {
  if (getpid() == 1) return;        // it would survive these signals, and must keep its contexts
  if (is_being_debugged()) return;  // it would stop a second time, as we send the signal again
  taking_ = true;
  for (const int signal : kFatal) take_if_default(signal);
}

void FatalSignals::give_back() {
  if (!taking_.exchange(false)) return;
  for (const int signal : kFatal) {
    if (is_ours(action_of(signal))) real_sigaction(signal, &shown_[signal]);
  }
}

int FatalSignals::program_sigaction(int signal, const struct sigaction* action,
                                    struct sigaction* previous) {
  const bool sets = action != nullptr;
  const int result = real_sigaction(signal, action, previous);
  if (result != 0 || !is_fatal(signal)) return result;
  if (previous != nullptr && is_ours(*previous)) *previous = shown_[signal];
  if (sets) take_if_default(signal);
  return result;
}

sighandler_t FatalSignals::program_signal(sighandler_t (*real)(int, sighandler_t), int signal,
                                          sighandler_t handler) {
  struct sigaction previous {};
  previous.sa_handler = real(signal, handler);
  if (previous.sa_handler == SIG_ERR || !is_fatal(signal)) return previous.sa_handler;
  take_if_default(signal);
  return is_ours(previous) ? SIG_DFL : previous.sa_handler;
}

bool FatalSignals::program_handles(int signal) const {
  return action_of(signal).sa_handler != SIG_DFL && !is_ours(action_of(signal));
}

void FatalSignals::after_kill(pid_t target, int signal) const {
  if (!taking_ || !is_fatal(signal) || tracking::own_header() == nullptr) return;
  if (target != getpid() && target != 0 && target != -getpgrp()) return;
  sigset_t blocked;
  pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  if (is_ours(action_of(signal)) && sigismember(&blocked, signal) == 0) raise(signal);
}

}  // namespace cudaclean::ending
