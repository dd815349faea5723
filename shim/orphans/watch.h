// Ends this worker when its launcher has abandoned it. Runs in forked children: nothing allocates.
#pragma once

#include <optional>

#include "orphans/chain.h"
#include "patience.h"

namespace cudaclean::orphans {

class Watch {
 public:
  // When CUDA has come up, and again in each forked child. False if there is no one to watch.
  bool begin(bool owns_cuda);

  // Ten times a second; it never waits. False once there is nothing more to do.
  bool step(bool handles_term);

  // Lets go of all that a parent's watch has open.
  void forget();

 private:
  bool look(bool handles_term);

  Chain chain_;
  bool may_end_ = false;
  bool has_looked_ = false;
  std::optional<Patience> patience_;  // set once the worker is being ended
  bool sent_term_ = false;
};

}  // namespace cudaclean::orphans
