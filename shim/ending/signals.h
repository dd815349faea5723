// The signals that end a job. We take INT, TERM and HUP while the program leaves them at their
// default, and put relays before its own handlers. The program never learns of either. Everything
// here is safe in signal handlers.
#pragma once

#include <csignal>

#include "ending_rule.h"
#include "support/next_symbol.h"

namespace cudaclean::ending {

inline int real_sigaction(int signal, const struct sigaction* action,
                          struct sigaction* previous = nullptr) {
  return CUDACLEAN_NEXT(sigaction)(signal, action, previous);
}

struct sigaction action_of(int signal);

// A program's signal stack may be too small for any handler but its own, so ours stay off it. The
// exception is Go, whose threads have no room elsewhere. It is known by its handler for SIGURG.
inline int signal_stack_flag() { return action_of(SIGURG).sa_flags & SA_ONSTACK; }

[[noreturn]] void end_by_signal(int signal);

class FatalSignals {
 public:
  using Handler = void(int, siginfo_t*, void*);
  constexpr explicit FatalSignals(Handler* handler) : handler_(handler) {}

  void note_load();
  void take();
  void give_back();

  // sigaction() and signal(), as the program must see them.
  int program_sigaction(int signal, const struct sigaction* action, struct sigaction* previous);
  sighandler_t program_signal(sighandler_t (*real)(int, sighandler_t), int signal,
                              sighandler_t handler);

  // Fills in what the ending rule asks of signals. It opens a file in /proc.
  void describe(Condition& process) const;

  // A kill() that would have ended the caller must not return.
  void after_kill(pid_t target, int signal) const;

 private:
  bool is_ours(const struct sigaction& action) const { return action.sa_sigaction == handler_; }
  bool is_programs(sighandler_t handler) const;
  void take_if_default(int signal);
  void relay_current_handler(int signal);
  sighandler_t to_install(sighandler_t handler) const;
  void note_installed(int signal, sighandler_t handler);

  Handler* handler_;
  std::atomic<bool> taking_{false};
  std::atomic<bool> relaying_{false};
  // The process that last gave TERM a handler, or else that loaded the program. A fork has another.
  std::atomic<pid_t> term_setter_{0};
  struct sigaction shown_[SIGTERM + 1] = {};  // what the program believes is installed
};

}  // namespace cudaclean::ending
