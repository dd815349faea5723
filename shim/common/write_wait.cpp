#include "write_wait.h"

#include <algorithm>

#include "clock.h"

namespace cudaclean {
namespace {

// With its file still open, a writer may be waiting for a busy server.
constexpr std::chrono::seconds kLongestStall(30);
constexpr std::chrono::seconds kOneSecond(1);
constexpr std::chrono::milliseconds kAFewLooks(500);

}  // namespace

WriteWait::WriteWait(Heed heed, bool may_be_writing, uint64_t now_ns, uint64_t due_ns)
    : heed_(heed), due_ns_(due_ns), second_began_ns_(now_ns) {
  // One look cannot tell whether an open file moves.
  if (may_be_writing)
    trickle_until_ns_ = after(now_ns, heed == Heed::kOnlyFlows ? kOneSecond : kLongestPause);
}

void WriteWait::take(const Output& output, uint64_t now_ns) {
  bytes_in_second_ += output.bytes;
  const bool flows = bytes_in_second_ >= kBulkBytes;
  if (flows) flow_until_ns_ = after(now_ns, kLongestPause);
  if (flows && output.file_bytes > 0 &&
      output.bytes <= 2 * static_cast<uint64_t>(output.file_bytes))
    stall_until_ns_ = after(now_ns, kLongestStall);
  // One long call moves no counter. Threads pass through that state all the time, so it only
  // prolongs a wait, and by little.
  if (output.is_blocked && now_ns < until_ns())
    flow_until_ns_ = std::max(flow_until_ns_, after(now_ns, kAFewLooks));
  if (!output.has_file || output.file_bytes < 0) stall_until_ns_ = 0;
  if (flows || now_ns >= after(second_began_ns_, kOneSecond)) {
    bytes_in_second_ = 0;
    second_began_ns_ = now_ns;
  }
  if (output.has_backlog || (heed_ != Heed::kOnlyFlows && output.file_bytes != 0) ||
      (heed_ == Heed::kAnything && (output.stored || output.has_new_file))) {
    trickle_until_ns_ = after(now_ns, kLongestPause);
  }
}

uint64_t WriteWait::until_ns() const {
  return std::max(std::min(std::max(flow_until_ns_, stall_until_ns_), after(due_ns_, kLongestFlow)),
                  std::min(trickle_until_ns_, after(due_ns_, kLongestTrickle)));
}

uint64_t WriteWait::limit_ns(uint64_t now_ns) const {
  const bool only_trickles =
      trickle_until_ns_ > now_ns && flow_until_ns_ <= now_ns && stall_until_ns_ <= now_ns;
  return after(due_ns_, only_trickles ? kLongestTrickle : kLongestFlow);
}

}  // namespace cudaclean
