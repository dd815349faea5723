// Calls that may hang or crash, made in a process of their own.
#pragma once

#include <chrono>
#include <cstring>
#include <functional>
#include <string>
#include <vector>

namespace cudaclean {

struct ChildAnswer {
  std::string bytes;  // all that it sent, however it ended
  bool timed_out = false;
  bool crashed = false;
  int unkillable_pid = 0;  // set if it was still there after SIGKILL

  // For a child that sends only values of one plain type.
  template <class Message>
  std::vector<Message> messages() const {
    std::vector<Message> all(bytes.size() / sizeof(Message));
    if (!all.empty()) std::memcpy(all.data(), bytes.data(), all.size() * sizeof(Message));
    return all;
  }
};

using Send = std::function<void(const void* data, size_t bytes)>;

// The name that such children have in /proc.
inline constexpr char kProbeName[] = "cudaclean-probe";

// A timeout of 0 means no limit, as for timeout(1).
inline std::chrono::nanoseconds or_no_limit(std::chrono::nanoseconds timeout) {
  return timeout.count() != 0 ? timeout : std::chrono::years(1);
}

// Runs `work` in a forked child that has none of our descriptors, and kills it at the timeout.
ChildAnswer ask_child(std::chrono::nanoseconds timeout,
                      const std::function<void(const Send&)>& work);

}  // namespace cudaclean
