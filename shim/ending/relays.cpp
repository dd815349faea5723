// Runs in signal handlers, and in forked and vforked children.
#include "ending/relays.h"

#include <array>
#include <atomic>
#include <utility>

#include "clock.h"
#include "tracking/tracker.h"

namespace cudaclean::ending {
namespace {

// A handler of one argument ignores the other two.
using FullHandler = void (*)(int, siginfo_t*, void*);

// A relay serves one handler for good. So a program that got hold of it past our sigaction(), and
// chains to it, reaches the handler that it meant.
constexpr size_t kRelays = 32;
std::atomic<void*> relayed_handlers[kRelays];

std::atomic<bool> handled_term{false};
std::atomic<uint64_t> other_signal_ns{0};

[[gnu::noinline]] void note_handled(int signal) {
  ledger::Header* header = tracking::own_header();
  if (signal == SIGTERM) {
    handled_term = true;
    if (header != nullptr) set_flag(*header, ledger::kHadTerm);
  } else {
    other_signal_ns = now_ns();
    if (header != nullptr)
      ledger::publish(header->ending.signalled_s, ledger::to_seconds(other_signal_ns));
  }
}

template <size_t kIndex>
void relay(int signal, siginfo_t* info, void* context) {
  note_handled(signal);
  reinterpret_cast<FullHandler>(relayed_handlers[kIndex].load())(signal, info, context);
}

sighandler_t relay_at(size_t index) {
  static constexpr auto kAll = []<size_t... kIndex>(std::index_sequence<kIndex...>) {
    return std::array<FullHandler, kRelays>{relay<kIndex>...};
  }
  (std::make_index_sequence<kRelays>());
  struct sigaction either {};
  either.sa_sigaction = kAll[index];
  return either.sa_handler;
}

}  // namespace

sighandler_t relay_for(sighandler_t handler) {
  if (handler_behind(handler) != handler) return handler;
  void* const wanted = reinterpret_cast<void*>(handler);
  for (size_t index = 0; index < kRelays; ++index) {
    void* served = nullptr;
    if (relayed_handlers[index].compare_exchange_strong(served, wanted) || served == wanted)
      return relay_at(index);
  }
  return handler;
}

sighandler_t handler_behind(sighandler_t relay) {
  for (size_t index = 0; index < kRelays; ++index) {
    if (relay == relay_at(index))
      return reinterpret_cast<sighandler_t>(relayed_handlers[index].load());
  }
  return relay;
}

bool has_handled_term() { return handled_term; }

std::optional<std::chrono::nanoseconds> since_other_signal() {
  const uint64_t time_ns = other_signal_ns;
  if (time_ns == 0) return std::nullopt;
  return std::chrono::nanoseconds(now_ns() - time_ns);
}

void forget_handled_signals() {
  // A store would cost each child a copy of the page.
  if (handled_term) handled_term = false;
  if (other_signal_ns != 0) other_signal_ns = 0;
}

}  // namespace cudaclean::ending
