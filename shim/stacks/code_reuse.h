// Tells a Python code object from an earlier one at the same address. Hashing its names and line
// table would do that too, but costs more than all the rest of a capture.
#pragma once

#include <atomic>
#include <cstdint>
#include <iterator>

namespace cudaclean::stacks {

using Deallocator = void (*)(void*);

// Puts a counter in front of the code type's deallocator. Threads may race to call this.
void count_freed_code(Deallocator& slot);

// Only code that has been in a stored stack is counted. Call this while the code is alive.
void watch_code(const void* code);

// Changes whenever watched code at this address is freed, and now and then for another address.
inline std::atomic<uint32_t>& generation_of(const void* code) {
  static std::atomic<uint32_t> generations[16384];
  return generations[(reinterpret_cast<uintptr_t>(code) >> 4) % std::size(generations)];
}

// Few programs free code that has allocated, and looking up each frame's generation costs a cache
// miss. So one word has a bit for each part of the table in which any generation is not 0.
inline std::atomic<uint64_t> parts_with_generations{0};
inline uint64_t part_of(const void* code) {
  return uint64_t{1} << (reinterpret_cast<uintptr_t>(code) >> 4) % 64;
}

}  // namespace cudaclean::stacks
