// Calls that may hang or crash, made in a process of their own.
#pragma once

#include <chrono>
#include <cstring>
#include <functional>
#include <string>
#include <vector>

#include "files.h"
#include "pinned.h"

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

// Runs `work` in a forked child that has none of our descriptors, and does not outlive this.
class AskedChild : Pinned {
 public:
  explicit AskedChild(const std::function<void(const Send&)>& work);
  ~AskedChild() { finish(); }

  // Takes what it sends for up to this long. True once it has sent all.
  bool wait(std::chrono::nanoseconds time);
  const ChildAnswer& answer() const { return answer_; }
  // Kills it, unless it has sent all.
  const ChildAnswer& finish();

 private:
  // With SIGCHLD ignored, as a parent may leave it, the kernel discards a child's status.
  class KeepChildStatus : Pinned {
   public:
    KeepChildStatus();
    ~KeepChildStatus();

   private:
    bool was_ignored_;
  };

  const KeepChildStatus keep_status_;
  Descriptor from_child_;  // closed once it has sent all
  int pid_ = 0;
  ChildAnswer answer_;
};

// The same, with one wait.
ChildAnswer ask_child(std::chrono::nanoseconds timeout,
                      const std::function<void(const Send&)>& work);

}  // namespace cudaclean
