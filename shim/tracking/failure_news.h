// Which failures get a message. Nothing tells one made on purpose from the fatal one, so no message
// may use up a later one; yet a program that retries for a week must not fill its log.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

namespace cudaclean::tracking {

class FailureNews {
 public:
  // True for each of the first few places, and for any failure after enough work, which is counted
  // in allocations. Each message makes "enough" four times as much.
  bool admit(uint64_t place, uint64_t work) {
    const bool is_new_place =
        told_ < places_.size() && std::count(places_.begin(), places_.begin() + told_, place) == 0;
    if (!is_new_place && (work - work_when_told_) >> std::min<size_t>(2 * told_, 62) < 8)
      return false;
    if (told_ < places_.size()) places_[told_] = place;
    ++told_;
    work_when_told_ = work;
    return true;
  }

 private:
  std::array<uint64_t, 8> places_{};
  size_t told_ = 0;
  uint64_t work_when_told_ = 0;
};

}  // namespace cudaclean::tracking
