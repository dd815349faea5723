// Runs in signal handlers, and in forked and vforked children.
#include "ending/signals.h"

#include "ending/faults.h"
#include "ending/hold.h"
#include "ending/thread_position.h"
#include "ending/warden.h"
#include "event.h"
#include "files.h"
#include "support/settings.h"
#include "tracking/tracker.h"

namespace cudaclean::ending {
namespace {

constexpr int kFatal[] = {SIGINT, SIGTERM, SIGHUP};

std::atomic<bool> taking{false};
std::atomic<int> received{0};
struct sigaction shown[SIGTERM + 1];  // what the program believes is installed

bool is_fatal(int signal) { return signal == SIGINT || signal == SIGTERM || signal == SIGHUP; }

// The warden ends the process; this is in case it cannot.
[[noreturn]] void wait_for_the_end(int signal) {
  exempt_this_thread();
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);
  sleep_for(settings().release_deadline + std::chrono::milliseconds(500));
  end_by_signal(signal);
}

void on_fatal_signal(int signal, siginfo_t* info, void* context) {
  const KeepErrno keep_errno;
  ledger::Header* header = tracking::own_header();
  if (header == nullptr) end_by_signal(signal);  // a child that no fork handler has seen
  if (int none = 0; received.compare_exchange_strong(none, signal)) {
    header->ending.status = signal;
    header->ending.seen_ns = now_ns();
    if (header->ending.exiting_ns == 0) header->ending.exiting_ns = header->ending.seen_ns;
    ledger::publish(header->ending.how, ledger::End::kSignal);
    if (!settings().release) header->ending.release = ledger::Release::kOff;
    catch_faults();
    if (!settings().release || !ask_warden(Task::kReleaseAndEnd, signal)) end_by_signal(signal);
  }
  // In a driver call or in malloc, the thread has locks that the release needs. It goes on for an
  // instant, and is held once it is out.
  const bool from_itself = info->si_code == SI_TKILL && info->si_pid == getpid();
  if (from_itself || position_of(*static_cast<ucontext_t*>(context)) == Position::kInProgram) {
    wait_for_the_end(received);
  }
}

bool is_ours(const struct sigaction& action) { return action.sa_sigaction == on_fatal_signal; }

void take_if_default(int signal) {
  struct sigaction found {};
  if (real_sigaction.get()(signal, nullptr, &found) != 0 || found.sa_handler != SIG_DFL) return;
  shown[signal] = found;
  struct sigaction ours {};
  ours.sa_sigaction = on_fatal_signal;
  ours.sa_flags = SA_SIGINFO | SA_ONSTACK;
  sigfillset(&ours.sa_mask);
  real_sigaction.get()(signal, &ours, &found);
  if (found.sa_handler != SIG_DFL) real_sigaction.get()(signal, &found, nullptr);  // we lost a race
}

void take_again(int signal) {
  const KeepErrno keep_errno;
  if (taking && tracking::own_header() != nullptr) take_if_default(signal);
}

bool is_being_debugged() {
  constexpr std::string_view kField = "\nTracerPid:\t";
  char buffer[512];
  const std::string_view status = read_start("/proc/self/status", buffer);
  const size_t at = status.find(kField);
  const int tracer = at == status.npos ? 0 : leading_number<int>(status.substr(at + kField.size()));
  if (tracer == 0) return false;
  const std::string_view name = read_start(ShortText("/proc/", tracer, "/comm").c_str(), buffer);
  return name.find("gdb") != name.npos || name.find("lldb") != name.npos;
}

}  // namespace

void take_fatal_signals() {
  if (getpid() == 1) return;        // it would survive these signals, and must keep its contexts
  if (is_being_debugged()) return;  // it would stop a second time, as we send the signal again
  taking = true;
  for (const int signal : kFatal) take_if_default(signal);
}

void give_back_fatal_signals() {
  if (!taking.exchange(false)) return;
  received = 0;
  for (const int signal : kFatal) {
    struct sigaction found {};
    if (real_sigaction.get()(signal, nullptr, &found) == 0 && is_ours(found)) {
      real_sigaction.get()(signal, &shown[signal], nullptr);
    }
  }
}

int program_sigaction(int signal, const struct sigaction* action, struct sigaction* previous) {
  const bool sets = action != nullptr;
  const int result = real_sigaction.get()(signal, action, previous);
  if (result != 0 || !is_fatal(signal)) return result;
  if (previous != nullptr && is_ours(*previous)) *previous = shown[signal];
  if (sets) take_again(signal);
  return result;
}

sighandler_t program_signal(sighandler_t (*real)(int, sighandler_t), int signal,
                            sighandler_t handler) {
  struct sigaction previous {};
  previous.sa_handler = real(signal, handler);
  if (previous.sa_handler == SIG_ERR || !is_fatal(signal)) return previous.sa_handler;
  take_again(signal);
  return is_ours(previous) ? SIG_DFL : previous.sa_handler;
}

void after_kill(pid_t target, int signal) {
  if (!taking || !is_fatal(signal) || tracking::own_header() == nullptr) return;
  if (target != getpid() && target != 0 && target != -getpgrp()) return;
  struct sigaction found {};
  sigset_t blocked;
  pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  if (real_sigaction.get()(signal, nullptr, &found) == 0 && is_ours(found) &&
      sigismember(&blocked, signal) == 0) {
    raise(signal);
  }
}

void yield_to_fatal_signal() {
  if (received != 0 && tracking::own_header() != nullptr) wait_for_the_end(received);
}

void end_by_signal(int signal) {
  struct sigaction standard {};
  real_sigaction.get()(signal, &standard, nullptr);
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, signal);
  pthread_sigmask(SIG_UNBLOCK, &only, nullptr);
  if (syscall(SYS_tgkill, getpid(), syscall(SYS_gettid), signal) != 0) {
    syscall(SYS_kill, getpid(), signal);
  }
  while (true) syscall(SYS_exit_group, 128 + signal);
}

}  // namespace cudaclean::ending
