// What device memory holds. Only small writes are kept; all else reads as zeros.
//
// Kernels write nothing, and frameworks reuse memory, so a result may lie where an old batch does.
// Read as a count, that would end the program. Hence after a launch a write reads back only whole.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <map>
#include <string>

namespace cudasim {

class Contents {
 public:
  static constexpr uint64_t kSmall = 64 << 10;

  void NoteLaunch() { ++launches_; }

  void Write(uint64_t address, const char* from, uint64_t bytes) {
    Erase(address, bytes);
    if (bytes <= kSmall) writes_[address] = {{from, bytes}, launches_};
  }

  void Read(char* to, uint64_t address, uint64_t bytes) {
    std::memset(to, 0, bytes);
    for (auto it = FirstPast(address); it != writes_.end() && it->first < address + bytes; ++it) {
      const auto& [data, launches] = it->second;
      const uint64_t start = std::max(it->first, address);
      const uint64_t part = std::min(it->first + data.size(), address + bytes) - start;
      if (launches != launches_ && part != data.size()) continue;
      data.copy(to + (start - address), part, start - it->first);
    }
  }

  void Erase(uint64_t address, uint64_t bytes) {
    const uint64_t end = address + bytes;
    for (auto it = FirstPast(address); it != writes_.end() && it->first < end;) {
      const auto [start, old] = std::move(*it);
      it = writes_.erase(it);
      if (old.launches != launches_) continue;  // A piece of it would pass for a whole write.
      if (start < address) writes_[start] = {old.data.substr(0, address - start), launches_};
      if (start + old.data.size() > end) writes_[end] = {old.data.substr(end - start), launches_};
    }
  }

 private:
  struct Written {
    std::string data;
    uint64_t launches;  // How many came before it.
  };
  using Writes = std::map<uint64_t, Written>;

  // The first write that ends past `address`.
  Writes::iterator FirstPast(uint64_t address) {
    const auto after = writes_.upper_bound(address);
    if (after == writes_.begin()) return after;
    const auto before = std::prev(after);
    return before->first + before->second.data.size() > address ? before : after;
  }

  Writes writes_;
  uint64_t launches_ = 0;
};

}  // namespace cudasim
