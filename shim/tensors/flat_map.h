// A hash table in one array. With cold caches a lookup costs one miss, where std::unordered_map
// costs three and a malloc.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>
#include <vector>

namespace cudaclean::tensors {

// The key 0 marks a free slot, and must not be used.
template <class Value>
class FlatMap {
 public:
  struct Slot {
    uint64_t key = 0;
    Value value{};
  };

  size_t size() const { return size_; }
  const std::vector<Slot>& slots() const { return slots_; }

  Slot* find(uint64_t key) {
    Slot& slot = slot_for(key);
    return slot.key != 0 ? &slot : nullptr;
  }

  bool has_room() const { return size_ < most_; }
  void make_room() {
    if (!has_room()) grow();
  }

  // There must be room, and the key must be new.
  void insert(uint64_t key, const Value& value) { fill(slot_for(key), key, value); }

  // The key's slot or else, if there is room, a free one for fill().
  Slot& slot_for(uint64_t key) {
    size_t at = home_of(key);
    while (slots_[at].key != 0 && slots_[at].key != key) at = next(at);
    return slots_[at];
  }
  void fill(Slot& slot, uint64_t key, const Value& value) {
    slot = {key, value};
    ++size_;
  }

  void clear() {
    std::ranges::fill(slots_, Slot{});
    size_ = 0;
  }

  // Later slots of the same run move up, so that no lookup has to pass a gap.
  void erase(Slot* slot) {
    auto gap = static_cast<size_t>(slot - slots_.data());
    for (size_t at = next(gap); slots_[at].key != 0; at = next(at)) {
      if (((at - home_of(slots_[at].key)) & mask_) >= ((at - gap) & mask_))
        slots_[std::exchange(gap, at)] = slots_[at];
    }
    slots_[gap].key = 0;
    --size_;
  }

 private:
  static constexpr size_t kMostSparseSlots = 8192;

  size_t next(size_t at) const { return (at + 1) & mask_; }
  size_t home_of(uint64_t key) const { return key * 0x9e3779b97f4a7c15 >> shift_; }

  void grow() {
    const std::vector<Slot> old = std::exchange(slots_, std::vector<Slot>(2 * slots_.size()));
    mask_ = slots_.size() - 1;
    shift_ = std::countl_zero(mask_);
    // A collision costs a mispredicted branch, so a table is kept sparse while that is cheap.
    most_ = slots_.size() / (slots_.size() <= kMostSparseSlots ? 8 : 2);
    for (const Slot& slot : old) {
      if (slot.key != 0) slot_for(slot.key) = slot;
    }
  }

  std::vector<Slot> slots_{64};
  size_t mask_ = slots_.size() - 1;
  int shift_ = std::countl_zero(mask_);
  size_t most_ = slots_.size() / 8;
  size_t size_ = 0;
};

}  // namespace cudaclean::tensors
