// Captures the calling thread's stack.
#pragma once

#include <array>
#include <span>

#include "stacks/table.h"

namespace cudaclean::stacks {

// The calling thread's stack. Cheap: it holds raw addresses, and a hash to recognise them by.
class Capture : Pinned {
 public:
  Capture();
  uint64_t hash() const { return hash_; }
  // Slow, and takes the loader's lock: call it with no lock of ours held, on the same thread.
  // `find` is Table::find, under the lock.
  Described describe(ledger::Ref (*find)(uint64_t hash)) const;

 private:
  std::array<void*, 128> addresses_;
  std::span<void*> native_;
  uint64_t hash_ = 0;
};

// After dlclose the same addresses may mean other code.
void note_library_unloaded();

}  // namespace cudaclean::stacks
