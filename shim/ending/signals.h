// INT, TERM and HUP. We take one only while the program leaves it at its default, and the program
// never learns that we did. Everything here is safe in signal handlers.
#pragma once

#include <csignal>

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

  void take();
  void give_back();

  // sigaction() and signal(), as the program must see them.
  int program_sigaction(int signal, const struct sigaction* action, struct sigaction* previous);
  sighandler_t program_signal(sighandler_t (*real)(int, sighandler_t), int signal,
                              sighandler_t handler);

  bool program_handles(int signal) const;

  // A kill() that would have ended the caller must not return.
  void after_kill(pid_t target, int signal) const;

 private:
  bool is_ours(const struct sigaction& action) const { return action.sa_sigaction == handler_; }
  void take_if_default(int signal);

  Handler* handler_;
  std::atomic<bool> taking_{false};
  struct sigaction shown_[SIGTERM + 1] = {};  // what the program believes is installed
};

}  // namespace cudaclean::ending
