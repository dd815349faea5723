// Follows one launcher, and finds out how it went.
#pragma once

#include "orphan_rule.h"
#include "orphans/lineage.h"

namespace cudaclean::orphans {

// Whether the process has or had a ledger, and so watches its own launcher.
bool has_ledger(int pid);

class Launcher {
 public:
  enum class News { kNone, kLetGo, kAbandoned };

  // Runs in forked children too, and on the program's thread, so that the descriptor that it may
  // open cannot take a number that the program counts on.
  void follow(const Tie& tie);
  void forget();

  // kLetGo and kAbandoned are final.
  News look();

  const Tie& tie() const { return tie_; }
  Fate fate() const { return fate_; }

 private:
  bool still_has_pidfd() const;
  Fate fate_by_kernel() const;
  Fate find_fate() const;
  bool is_gone(const Relative& process) const;

  Tie tie_;
  bool is_parent_ = false;
  bool looked_before_ = false;
  Fate fate_ = Fate::kUnknown;
  // The program may close it and reuse its number, so it is known by its inode.
  int pidfd_ = -1;
  uint64_t pidfd_device_ = 0;
  uint64_t pidfd_inode_ = 0;
};

}  // namespace cudaclean::orphans
