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

  bool has_room() const { return size_ < slots_.size() / 2; }
  void make_room() {
    if (!has_room()) grow();
  }

  // There must be room, and the key must be new.
  void insert(uint64_t key, const Value& value) {
    slot_for(key) = {key, value};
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
      if (((at - home_of(slots_[at].key)) & mask()) >= ((at - gap) & mask()))
        slots_[std::exchange(gap, at)] = slots_[at];
    }
    slots_[gap].key = 0;
    --size_;
  }

 private:
  size_t mask() const { return slots_.size() - 1; }
  size_t next(size_t at) const { return (at + 1) & mask(); }
  size_t home_of(uint64_t key) const { return key * 0x9e3779b97f4a7c15 >> shift_; }

  Slot& slot_for(uint64_t key) {
    size_t at = home_of(key);
    while (slots_[at].key != 0 && slots_[at].key != key) at = next(at);
    return slots_[at];
  }

  void grow() {
    const std::vector<Slot> old = std::exchange(slots_, std::vector<Slot>(2 * slots_.size()));
    shift_ = std::countl_zero(mask());
    for (const Slot& slot : old) {
      if (slot.key != 0) slot_for(slot.key) = slot;
    }
  }

  std::vector<Slot> slots_{64};
  int shift_ = std::countl_zero(mask());
  size_t size_ = 0;
};

}  // namespace cudaclean::tensors
