// What a snapshot means. Everything in this folder is a pure function of values.
#pragma once

#include <string>
#include <vector>

#include "countdown.h"
#include "finding/finding.h"

namespace cudaclean {

enum class Verdict { kInUse, kAbandoned, kProtected, kUnsure, kUnknown };
const char* name_of(Verdict verdict);

// The pointers lead into the snapshot.
struct Holder {
  const Process* process = nullptr;
  const Ledger* ledger = nullptr;          // its own
  const Ledger* inherited_from = nullptr;  // the ended process whose device files it has
  bool inherited = false;                  // it has the files of an ended process, known or not
  Verdict verdict = Verdict::kInUse;
  std::vector<std::string> evidence;
  // If its job is orphaned or stopped: all of that job's holders that may be ended, in order.
  std::vector<int> tree;
  bool lacks_word = false;         // it has lost its launcher, and nothing tells how that ended
  bool seems_left_behind = false;  // of an unknown one, by the little that anyone may see
  std::optional<Wait> wait;        // if it is being ended

  int pid() const { return process->stat.pid; }
  // The ledger that has its memory, if any does.
  const Ledger* memory_ledger() const { return inherited ? inherited_from : ledger; }
  bool is_stopped() const { return process->is_stopped(); }
};

struct Diagnosis {
  std::vector<Holder> holders;
  std::vector<Finding> findings;
};

// For how long the inspector goes on telling what a process died of.
inline constexpr std::chrono::minutes kStillNews(10);

struct Thresholds {
  std::chrono::nanoseconds stuck_after = std::chrono::seconds(10);
};

std::vector<Holder> judge_holders(const Snapshot& snapshot, const Thresholds& thresholds = {});
Diagnosis diagnose(const Snapshot& snapshot, const Thresholds& thresholds = {});
bool is_stuck_exiting(const Snapshot& snapshot, const Ledger& ledger, const Thresholds& thresholds);

// Such as: killed by SIGTERM 3 min ago
std::string describe_ending(const Snapshot& snapshot, const Ledger& ledger);

// Such as: "python train.py" (pid 4211, killed 3 min ago)
std::string describe(const Snapshot& snapshot, const Ledger& ledger);

// Such as: it has 110 s left to save and exit, and then gets SIGKILL
std::string describe(const Wait& wait, uint64_t now_ns);

std::string signal_name(int signal);
std::string format_time(std::chrono::nanoseconds time);
// A command, cut to fit in a message.
std::string abridged(const std::string& command);
std::string capitalized(std::string text);

// Such as: 1 worker, 4 workers
std::string counted(uint64_t count, const std::string& noun);

}  // namespace cudaclean
