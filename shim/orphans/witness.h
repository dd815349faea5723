// A page through which a process tells its forked children how it went, since older kernels tell
// only its own parent. Everything here is safe in signal handlers and in forked and vforked
// children.
#pragma once

#include <atomic>

namespace cudaclean::orphans {

enum class Testimony {
  kRunning,  // in a process that is gone, this means that it was killed
  kLeft,
  kReplaced,  // by exec, after which it can tell nothing
  kCutShort,  // by us; no exit status changes that
};
using Witness = std::atomic<Testimony>;

// Before a fork. Only the first call of a process costs anything.
void prepare_witness();

// In the child: the parent's witness, or null if it has none.
const Witness* inherit_witness();

// Returns what it replaces.
Testimony testify(Testimony now);

}  // namespace cudaclean::orphans
