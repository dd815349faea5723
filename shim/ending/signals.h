// INT, TERM and HUP. We take one only while the program leaves it at its default, and the program
// never learns that we did. Everything here is safe in signal handlers.
#pragma once

#include <csignal>

#include "support/next_symbol.h"

namespace cudaclean::ending {

inline constinit Next<int(int, const struct sigaction*, struct sigaction*)> real_sigaction(
    "sigaction");

void take_fatal_signals();
void give_back_fatal_signals();

// sigaction() and signal(), as the program must see them.
int program_sigaction(int signal, const struct sigaction* action, struct sigaction* previous);
sighandler_t program_signal(sighandler_t (*real)(int, sighandler_t), int signal,
                            sighandler_t handler);

// A kill() that would have ended the caller must not return.
void after_kill(pid_t target, int signal);

// Does not return if a fatal signal is being handled: the process must end by that.
void yield_to_fatal_signal();

[[noreturn]] void end_by_signal(int signal);

}  // namespace cudaclean::ending
