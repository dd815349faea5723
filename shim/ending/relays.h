// Tells whether a handler of the program's has run for a signal that may ask it to save and stop.
// From cuInit on, the kernel calls such a handler through a relay of ours, with the program's own
// flags and mask. Everything here is safe in signal handlers.
#pragma once

#include <chrono>
#include <csignal>
#include <optional>

namespace cudaclean::ending {

// Each gives back what it has no other for.
sighandler_t relay_for(sighandler_t handler);
sighandler_t handler_behind(sighandler_t relay);

bool has_handled_term();
std::optional<std::chrono::nanoseconds> since_other_signal();
// In a forked child, which has had no signal yet.
void forget_handled_signals();

}  // namespace cudaclean::ending
