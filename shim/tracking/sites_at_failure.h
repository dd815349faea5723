// What each of the ledger's sites held when memory was refused.
#pragma once

#include "tracking/tracker.h"

namespace cudaclean::tracking {

class SitesAtFailure {
 public:
  // Both take the tracker's lock.
  explicit SitesAtFailure(const tensors::Failure& failure);
  void write_down() const;

 private:
  struct Held {
    ledger::Amount all{};
    uint64_t unused_bytes = 0;
  };
  std::unordered_map<Ref, Held> sites_;
};

}  // namespace cudaclean::tracking
