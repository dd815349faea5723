// Runs in signal handlers, and in forked and vforked children.
#include "orphans/witness.h"

#include <sys/mman.h>
#include <unistd.h>

#include <utility>

namespace cudaclean::orphans {
namespace {

std::atomic<Witness*> own{nullptr};
std::atomic<pid_t> owner{0};
Witness* parents = nullptr;

}  // namespace

void prepare_witness() {
  if (own != nullptr) return;
  void* page =
      mmap(nullptr, sizeof(Witness), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) return;
  owner = getpid();
  if (Witness* none = nullptr; !own.compare_exchange_strong(none, static_cast<Witness*>(page))) {
    munmap(page, sizeof(Witness));
  }
}

const Witness* inherit_witness() {
  Witness* grandparents = std::exchange(parents, own.exchange(nullptr));
  if (grandparents != nullptr) munmap(grandparents, sizeof(Witness));
  return parents;
}

Testimony testify(Testimony now) {
  Witness* witness = own;
  if (witness == nullptr || owner != getpid()) return Testimony::kRunning;
  Testimony before = *witness;
  while (before != Testimony::kCutShort && !witness->compare_exchange_weak(before, now)) {
  }
  return before;
}

}  // namespace cudaclean::orphans
