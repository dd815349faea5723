// Takes one process through its treatment. It only says which signal is due, and allocates nothing.
#pragma once

#include "ending_rule.h"
#include "write_wait.h"

namespace cudaclean {

// What the next signal waits for.
struct Wait {
  bool for_write = false;  // the process's or its job's; otherwise for the process to end by itself
  uint64_t until_ns = 0;   // at the latest

  bool operator==(const Wait&) const = default;
};

class Countdown {
 public:
  // The treatment of `condition` must be one that ends the process.
  Countdown(int pid, SocketReader read_sockets, const Condition& condition,
            std::optional<std::chrono::nanoseconds> grace);
  // For a process that is on its way out, and has `time` left.
  Countdown(int pid, SocketReader read_sockets, std::chrono::nanoseconds time);

  // To be called ten times a second or more. Returns until when the process is writing: the rest of
  // its job must not be signalled either, as a rank may not survive the loss of another.
  uint64_t look();

  bool is_due(uint64_t job_writes_until_ns) const;
  Wait wait(uint64_t job_writes_until_ns) const;
  // Once it has had TERM, or is to get none, only KILL is left.
  bool was_told() const { return was_told_; }

  // From now on, it has at most so long to end by itself.
  void shorten(std::chrono::nanoseconds time);

  // When that is due: the signal to send, or 0 if another has come meanwhile and gets its time.
  int next_signal(const Condition& now);

 private:
  void begin_last_wait(std::chrono::nanoseconds time);

  int pid_;
  SocketReader read_sockets_;
  std::optional<std::chrono::nanoseconds> grace_;
  OutputMeter meter_{pid_, read_sockets_};
  uint64_t looked_ns_;
  uint64_t due_ns_;
  WriteWait writes_;
  bool was_told_ = false;
};

}  // namespace cudaclean
