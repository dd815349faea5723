// Which signals a process that is to be ended gets, and how long. The shim, `run` and `reap` all go
// by this. docs/internals/checkpoints.md gives it as a table.
#pragma once

#include <chrono>
#include <csignal>
#include <optional>

namespace cudaclean {

inline constexpr std::chrono::seconds kTimeToLeave(10);
inline constexpr std::chrono::minutes kTimeToSave(2);

// Where nothing tells how its launcher ended, a process that uses this share of a core is at work,
// and is not ended. It is watched for so long.
inline constexpr double kWorkingLoad = 0.05;
inline constexpr std::chrono::milliseconds kTimeToSeeWork(500);

inline constexpr int kMayAskToSave[] = {SIGINT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2};

// Whose code SIGTERM would run.
enum class TermHandler {
  kNone,  // it is at its default, or ignored
  kOwn,
  kInherited,  // from before a fork, so it would save the parent's state as it was then
};

struct Condition {
  bool keeps_memory = true;
  bool only_forked = false;  // it has its parent's device files, and no context of its own
  TermHandler handler = TermHandler::kNone;
  bool had_term = false;
  // Since a handler of the program's last ran for INT, HUP, USR1 or USR2.
  std::optional<std::chrono::nanoseconds> since_other_signal{};
  bool past_deadline = false;  // the time that the user allowed for such a signal is over
};

struct Treatment {
  bool ends = false;
  bool sends_term = false;
  // Between SIGTERM, or the decision to send none, and SIGKILL.
  std::chrono::nanoseconds wait{};

  bool kills_at_once() const { return ends && !sends_term && wait.count() == 0; }
  bool operator==(const Treatment&) const = default;
};

// Nothing tells when a program has finished with a signal. TERM asks for the end, so it counts for
// good. A job may live for days after one of the others.
constexpr bool is_handling_a_signal(const Condition& process) {
  return process.had_term ||
         (!process.past_deadline && process.since_other_signal.value_or(kTimeToSave) < kTimeToSave);
}

// A `grace` that the user gave replaces both waits.
constexpr Treatment treatment_of(const Condition& process,
                                 std::optional<std::chrono::nanoseconds> grace) {
  if (!process.keeps_memory) return {};
  if (is_handling_a_signal(process)) return {.ends = true, .wait = grace.value_or(kTimeToSave)};
  if (process.only_forked || process.handler == TermHandler::kInherited) return {.ends = true};
  const bool may_save = process.handler == TermHandler::kOwn;
  return {.ends = true,
          .sends_term = true,
          .wait = grace.value_or(may_save ? kTimeToSave : kTimeToLeave)};
}

}  // namespace cudaclean
