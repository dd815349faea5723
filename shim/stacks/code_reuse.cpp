#include "stacks/code_reuse.h"

#include <utility>

namespace cudaclean::stacks {
namespace {

std::atomic<Deallocator> pythons_own{nullptr};

// A bit for each of many classes of address. Its pages are touched only where code lies.
std::atomic<uint64_t> watched[16384];

std::pair<std::atomic<uint64_t>&, uint64_t> bit_of_code(const void* code) {
  const uintptr_t place = reinterpret_cast<uintptr_t>(code) >> 4;
  return {watched[place / 64 % std::size(watched)], uint64_t{1} << place % 64};
}

void count_and_free(void* code) {
  if (const auto [word, bit] = bit_of_code(code); (word & bit) != 0) {
    parts_with_generations |= part_of(code);
    ++generation_of(code);
  }
  pythons_own.load()(code);
}

}  // namespace

void watch_code(const void* code) {
  const auto [word, bit] = bit_of_code(code);
  word |= bit;
}

void count_freed_code(Deallocator& slot) {
  const std::atomic_ref shared(slot);
  Deallocator original = shared.load();
  Deallocator first = nullptr;
  pythons_own.compare_exchange_strong(first, original);
  original = pythons_own;
  shared.compare_exchange_strong(original, &count_and_free);
}

}  // namespace cudaclean::stacks
