// Frees what the program left on the GPU, once in a process.
//
// If no other process has the device files, the kernel frees all as this one dies. So the release
// is thorough only if a child may have them. Otherwise it runs only where it can disturb nothing.
#pragma once

#include "event.h"
#include "ledger_format.h"

namespace cudaclean::ending {

enum class Afterwards { kNothingRuns, kProgramRunsOn };

class Release {
 public:
  // Whether run() has work to do; if not, the ledger says why. `may_be_gentle` means that the
  // caller is the program's thread, and is outside our wrappers. Safe in signal handlers.
  bool plan(Afterwards afterwards, bool has_thread, bool may_be_gentle);

  // On the shim's thread. The driver is called on another, which is abandoned if it takes too long.
  // A thorough release leaves the program's threads held.
  void run();

  bool is_thorough() const { return thorough_; }
  bool program_runs_on() const { return afterwards_ == Afterwards::kProgramRunsOn; }
  // The driver hung or crashed while it was freeing, and may still have its locks.
  bool wedged_the_driver() const;

 private:
  enum class Stage { kWaiting, kFreeing, kGivenUp };
  bool leave_waiting(Stage next);
  void work();
  void free_once_idle();

  std::atomic<bool> thorough_{true};
  Afterwards afterwards_ = Afterwards::kNothingRuns;
  std::atomic<Stage> stage_{Stage::kWaiting};
  std::atomic<ledger::Release> outcome_{ledger::Release::kTimedOut};
  Event finished_;
};

}  // namespace cudaclean::ending
