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

// Changes whenever a code object at this address is freed, and now and then for another address.
inline std::atomic<uint32_t>& generation_of(const void* code) {
  static std::atomic<uint32_t> generations[16384];
  return generations[(reinterpret_cast<uintptr_t>(code) >> 4) % std::size(generations)];
}

}  // namespace cudaclean::stacks
