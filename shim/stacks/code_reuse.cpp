#include "stacks/code_reuse.h"

namespace cudaclean::stacks {
namespace {

std::atomic<Deallocator> pythons_own{nullptr};

void count_and_free(void* code) {
  ++generation_of(code);
  pythons_own.load()(code);
}

}  // namespace

void count_freed_code(Deallocator& slot) {
  const std::atomic_ref shared(slot);
  Deallocator original = shared.load();
  Deallocator first = nullptr;
  pythons_own.compare_exchange_strong(first, original);
  original = pythons_own;
  shared.compare_exchange_strong(original, &count_and_free);
}

}  // namespace cudaclean::stacks
