// Runs in signal handlers, and in forked and vforked children.
#include "ending/signals.h"

#include <algorithm>

#include "ending/relays.h"
#include "files.h"
#include "proc_text.h"
#include "tracking/tracker.h"

namespace cudaclean::ending {
namespace {

constexpr int kFatal[] = {SIGINT, SIGTERM, SIGHUP};

bool is_fatal(int signal) { return signal == SIGINT || signal == SIGTERM || signal == SIGHUP; }

bool is_relayed(int signal) { return std::ranges::count(kMayAskToSave, signal) != 0; }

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

bool FatalSignals::is_programs(sighandler_t handler) const {
  return handler != SIG_DFL && handler != SIG_IGN && handler != SIG_ERR && handler != SIG_HOLD &&
         reinterpret_cast<void*>(handler) != reinterpret_cast<void*>(handler_);
}

sighandler_t FatalSignals::to_install(sighandler_t handler) const {
  return relaying_ && is_programs(handler) ? relay_for(handler) : handler;
}

void FatalSignals::relay_current_handler(int signal) {
  struct sigaction relayed = action_of(signal);
  const sighandler_t theirs = std::exchange(relayed.sa_handler, to_install(relayed.sa_handler));
  if (relayed.sa_handler == theirs) return;
  struct sigaction found {};
  real_sigaction(signal, &relayed, &found);
  if (found.sa_handler != theirs) real_sigaction(signal, &found);  // we lost a race
}

void FatalSignals::note_installed(int signal, sighandler_t handler) {
  if (signal == SIGTERM && is_programs(handler)) {
    term_setter_ = getpid();
    if (ledger::Header* header = tracking::own_header()) set_flag(*header, ledger::kOwnTermHandler);
  }
  if (is_fatal(signal)) take_if_default(signal);
}

void FatalSignals::note_load() { term_setter_ = getpid(); }

void FatalSignals::take() {
  relaying_ = true;
  for (const int signal : kMayAskToSave) relay_current_handler(signal);
  if (term_setter_ == getpid()) set_flag(*tracking::own_header(), ledger::kOwnTermHandler);
  if (getpid() == 1) return;        // it would survive these signals, and must keep its contexts
  if (is_being_debugged()) return;  // it would stop a second time, as we send the signal again
  taking_ = true;
  for (const int signal : kFatal) take_if_default(signal);
}

void FatalSignals::give_back() {
  forget_handled_signals();
  if (!taking_.exchange(false)) return;
  for (const int signal : kFatal) {
    if (is_ours(action_of(signal))) real_sigaction(signal, &shown_[signal]);
  }
}

int FatalSignals::program_sigaction(int signal, const struct sigaction* action,
                                    struct sigaction* previous) {
  if (!is_relayed(signal)) return real_sigaction(signal, action, previous);
  struct sigaction wanted {};
  if (action != nullptr) wanted = *action;
  const sighandler_t theirs = std::exchange(wanted.sa_handler, to_install(wanted.sa_handler));
  const int result = real_sigaction(signal, action != nullptr ? &wanted : nullptr, previous);
  if (result != 0) return result;
  if (previous != nullptr && is_fatal(signal) && is_ours(*previous)) *previous = shown_[signal];
  if (previous != nullptr) previous->sa_handler = handler_behind(previous->sa_handler);
  if (action != nullptr) note_installed(signal, theirs);
  return result;
}

sighandler_t FatalSignals::program_signal(sighandler_t (*real)(int, sighandler_t), int signal,
                                          sighandler_t handler) {
  if (!is_relayed(signal)) return real(signal, handler);
  struct sigaction previous {};
  previous.sa_handler = real(signal, to_install(handler));
  if (previous.sa_handler == SIG_ERR) return SIG_ERR;
  note_installed(signal, handler);
  return is_ours(previous) ? SIG_DFL : handler_behind(previous.sa_handler);
}

void FatalSignals::describe(Condition& process) const {
  const auto stat = read_stat("/proc/self/stat");
  if (is_programs(action_of(SIGTERM).sa_handler)) {
    process.handler = term_setter_ == getpid() ? TermHandler::kOwn : TermHandler::kInherited;
  } else if (stat && stat->blocks(SIGTERM)) {
    process.handler = stat->forked_without_exec() ? TermHandler::kInherited : TermHandler::kOwn;
  }
  process.had_term = has_handled_term();
  process.since_other_signal = since_other_signal();
}

void FatalSignals::after_kill(pid_t target, int signal) const {
  if (!taking_ || !is_fatal(signal) || tracking::own_header() == nullptr) return;
  if (target != getpid() && target != 0 && target != -getpgrp()) return;
  sigset_t blocked;
  pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  if (is_ours(action_of(signal)) && sigismember(&blocked, signal) == 0) raise(signal);
}

}  // namespace cudaclean::ending
