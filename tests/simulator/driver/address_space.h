// Device addresses. Nothing is mapped at them, and the one freed last is handed out first.
#pragma once

#include <bit>
#include <cstdint>
#include <vector>

namespace cudasim {

class AddressSpace {
 public:
  // The address is aligned to `bytes` rounded up to a power of two.
  uint64_t Take(uint64_t bytes) {
    auto& freed = freed_[SizeClass(bytes)];
    if (!freed.empty()) {
      const uint64_t address = freed.back();
      freed.pop_back();
      return address;
    }
    const uint64_t span = uint64_t{1} << SizeClass(bytes);
    const uint64_t address = (end_ + span - 1) & ~(span - 1);
    end_ = address + span;
    return address;
  }

  void Return(uint64_t address, uint64_t bytes) { freed_[SizeClass(bytes)].push_back(address); }

  bool Has(uint64_t address) const { return address >= kStart && address < end_; }

  static constexpr uint64_t kLargest = uint64_t{1} << 44;

 private:
  static int SizeClass(uint64_t bytes) { return std::bit_width((bytes - 1) | 511); }

  static constexpr uint64_t kStart = uint64_t{1} << 44;  // Far from where Linux puts host memory.
  uint64_t end_ = kStart;
  std::vector<uint64_t> freed_[64];
};

}  // namespace cudasim
