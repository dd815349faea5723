#include <fmt/core.h>

#include <csignal>

#include "files.h"
#include "holders/diagnosis.h"

namespace cudaclean {

// glibc has these names only from 2.32.
std::string signal_name(int signal) {
  std::string_view names =
      "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT STOP "
      "TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";
  static_assert(SIGBUS == 7 && SIGUSR1 == 10 && SIGSYS == 31);
  for (int number = 1; !names.empty(); ++number) {
    if (const std::string_view name = take_until(names, ' '); number == signal)
      return fmt::format("SIG{}", name);
  }
  return fmt::format("signal {}", signal);
}

const char* name_of(Verdict verdict) {
  constexpr const char* kNames[] = {"in-use", "abandoned", "protected", "unsure", "unknown"};
  return kNames[static_cast<size_t>(verdict)];
}

std::string format_time(std::chrono::nanoseconds time) {
  const int64_t ms = time.count() < 0 ? 0 : time.count() / 1'000'000;
  const int64_t seconds = ms / 1000;
  if (ms < 1000) return std::to_string(ms) + " ms";
  if (seconds < 120) return std::to_string(seconds) + " s";
  if (seconds < 7200) return std::to_string(seconds / 60) + " min";
  if (seconds < 172800) return std::to_string(seconds / 3600) + " h";
  return std::to_string(seconds / 86400) + " days";
}

std::string describe_ending(const Snapshot& snapshot, const Ledger& ledger) {
  const ledger::Ending& ending = ledger.header.ending;
  if (ledger.state == State::kRunning) return "running";
  if (ledger.state == State::kExiting) {
    return "exiting for " + format_time(snapshot.since(ledger, ending.exiting_ns));
  }
  const auto age = snapshot.since(ledger, ending.seen_ns);
  // A sign of life comes once a second, so less than that is not known.
  const std::string when = age < std::chrono::seconds(2) ? "just now" : format_time(age) + " ago";
  switch (ending.how) {
    case ledger::End::kExit: return fmt::format("exited with {}, {}", ending.status, when);
    case ledger::End::kImmediate: return fmt::format("left by _exit({}) {}", ending.status, when);
    case ledger::End::kSignal:
      return fmt::format("killed by {} {}", signal_name(ending.status), when);
    default: return "killed " + when;
  }
}

std::string abridged(const std::string& command) {
  constexpr size_t kMostLetters = 100;
  return command.size() > kMostLetters ? command.substr(0, kMostLetters) + "..." : command;
}

std::string describe(const Snapshot& snapshot, const Ledger& ledger) {
  return fmt::format("\"{}\" (pid {}{}, {})", abridged(ledger.title()), ledger.pid,
                     ledger.foreign_pid && !ledger.is_saved ? " in another namespace" : "",
                     describe_ending(snapshot, ledger));
}

std::string describe(const Wait& wait, uint64_t now_ns) {
  const std::string left = format_time(std::chrono::nanoseconds(wait.until_ns - now_ns));
  return wait.for_write
             ? fmt::format("its job is writing, so it gets no signal for up to {} more", left)
             : fmt::format("it has {} left to save and exit, and then gets SIGKILL", left);
}

std::string capitalized(std::string text) {
  if (!text.empty()) text[0] = static_cast<char>(std::toupper(static_cast<unsigned char>(text[0])));
  return text;
}

std::string counted(uint64_t count, const std::string& noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : noun.ends_with('s') ? "es" : "s");
}

}  // namespace cudaclean
