// How the process ends: by a fatal signal, by exit(), or past its exit deadline.
#pragma once

#include <optional>

#include "countdown.h"
#include "ending/release.h"
#include "ending/signals.h"

namespace cudaclean::ending {

class EndOfProcess {
 public:
  FatalSignals& signals() { return signals_; }

  // The program's threads call these. All are safe in signal handlers, and do nothing in a process
  // that does not own a ledger.
  void note_exit_begun(int status);  // before any of the program's handlers and destructors
  void note_end(ledger::End how, int status);
  void release_at_exit(int status, Afterwards afterwards);
  void note_driver_shut_down();
  std::optional<int> exit_status() const;

  // In the process in which CUDA came up. Without the shim's thread, an end is only noted.
  void set_has_thread(bool has);

  // The shim's thread calls these in turn. The first waits for a release to be asked for.
  void serve(std::chrono::nanoseconds longest_wait);
  void watch_exit(bool python_shuts_down, bool work_goes_on);

 private:
  static void on_fatal_signal(int signal, siginfo_t* info, void* context);
  void take_signal(int signal, const siginfo_t& info, const ucontext_t& context);
  [[noreturn]] void wait_for_the_end();
  bool claim_release(Afterwards afterwards, bool may_be_gentle);
  void see_exit_through();
  [[noreturn]] void cut_exit_short();

  FatalSignals signals_{on_fatal_signal};
  Release release_;
  std::atomic<pid_t> owner_{0};
  std::atomic<bool> has_thread_{false};
  std::atomic<bool> claimed_{false};  // the first way of ending gets the release
  std::atomic<int> signal_{0};
  std::atomic<int> exit_status_{-1};
  std::optional<Countdown> exit_countdown_;
  Event signal_saved_;
  Event release_asked_;
  Event release_over_;
  Event driver_shut_down_;
};

extern constinit EndOfProcess the_ending;

}  // namespace cudaclean::ending
