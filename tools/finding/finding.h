// All that the inspector, `check` and the report can find wrong, as values. Only render/ puts them
// into words.
#pragma once

#include <memory>
#include <variant>

#include "finding/peak.h"
#include "finding/roles.h"
#include "observe/snapshot.h"

namespace cudaclean {

// The user's own code took it from the driver, and never freed it.
struct Leak {
  ledger::Kind kind;
  bool swept = false;  // all of it went with the end of its context
  static const char* name() { return "leak"; }
};

// What runs the program's loop, and so has the settings that a fix needs.
enum class Harness { kNone, kTrainer, kTrainerEvaluating, kLightning };

// A variable, and what it kept when the job was searched.
struct KeptBy {
  using How = ledger::Keeper::How;

  std::vector<std::string> paths;  // to the tensors, the largest first
  std::string variable;            // the start of those, up to the container that grows
  std::string scope;               // such as main(), or the class of `self`; empty for a module's
  How how = How::kVariable;
  ledger::Amount amount{};
  uint64_t holders = 0;  // the container's items that lead to them
  uint64_t length = 0;
  uint64_t bound = 0;    // the most items that it takes, or 0
  bool gathers = false;  // they were made all through the line's life

  bool is_same_variable(const KeptBy& other) const {
    return variable == other.variable && scope == other.scope;
  }
};

struct Growth {
  enum class Of { kNumber, kSize, kReserve };
  // Why one run cannot tell. With any but kNone, it is a warning.
  enum class Doubt {
    kNone,
    kFewSteps,
    kOnePhase,
    kSlowing,
    kFreedBefore,
    kOnePass,
    kSize,
    kBurst,
    kUnseenPool
  };

  Of of = Of::kNumber;
  bool of_tensors = true;
  Doubt doubt = Doubt::kNone;
  uint8_t gpu = 0;
  const PoolRow* pool = nullptr;
  double bytes_per_step = 0;  // for each step that runs the line; 0 if it never ran again
  double bytes_per_second = 0;
  uint64_t quiet_ns = 0;  // if it has not risen again by then, the job is doing something else
  std::optional<double> seconds_to_full{};
  bool is_pinned = false;
  TensorRole role = TensorRole::kOther;
  bool is_on_a_thread = false;  // that Python's threading has started
  Harness harness = Harness::kNone;
  static const char* name() { return "growth"; }
};

struct RanOut {
  enum class Cause {
    kLeak,
    kModelState,
    kLargeStep,
    kLeftover,
    kStranded,
    kFragmentation,
    kOwnWorkers,
    kNeighbour,
    kLimit
  };

  Cause cause = Cause::kLargeStep;
  uint8_t gpu = 0;
  uint64_t capacity = 0;     // the most that the process could have had
  bool by_setting = false;   // the limit is CUDACLEAN_LIMIT, and not the framework's
  ledger::Amount culprit{};  // what leaked, was left, lay unused, was others', or else was in use
  Roles roles{};
  Harness harness = Harness::kNone;
  const PoolRow* pool = nullptr;  // whose tensors these are, if any's

  Growth growth{};  // of a leak
  TensorRole asked_for = TensorRole::kOther;
  uint64_t whole_optimizer = 0;   // if it was still being made, and its size is known
  bool optimizer_copies = false;  // its state fits, and only the copies of its step do not
  std::optional<StepRoom> step{};
  bool trains = false;
  bool may_only_infer = false;      // autograd is recording, and no backward() has run
  bool left_by_failure = false;     // the leftover is a failed step's, and no file's
  bool setting_would_help = false;  // against fragments
  static const char* name() { return "out-of-memory"; }
};

struct PeakTooHigh {
  uint64_t limit = 0;
  std::shared_ptr<const PeakChange> since_baseline{};  // null if the limit is --max-peak
  static const char* name() { return "peak"; }
};

// It still held the GPU when the command was over.
struct LeftHolder {
  std::string command;
  bool has_context = false;
  const char* name() const { return has_context ? "orphaned-context" : "inherited-holder"; }
};

struct InheritedHolder {
  const Ledger* origin = nullptr;  // if it is known
  static const char* name() { return "inherited-holder"; }
};

// An ended process's memory is kept: by `count` forked holders, or by an importer.
struct OrphanedContext {
  bool proven = false;  // all of those holders are abandoned
  int importer = 0;
  static const char* name() { return "orphaned-context"; }
};

struct CudaAfterFork {
  const Ledger* caller = nullptr;
  static const char* name() { return "cuda-after-fork"; }
};

struct StuckExiting {
  static const char* name() { return "stuck-exiting"; }
};

struct Unkillable {
  const Process* process = nullptr;
  static const char* name() { return "unkillable"; }
};

// A process that has ended, or is dying, and whose memory the driver has not given back yet.
struct Releasing {
  // What else could be keeping the memory of a process that is gone.
  enum class Doubt { kNone, kImporter, kHiddenProcess };

  int pid = 0;
  const Process* process = nullptr;  // while it is dying
  const Ledger* ledger = nullptr;
  std::optional<uint64_t> bytes{};
  uint64_t since_ns = 0;  // at the latest
  Doubt doubt = Doubt::kNone;
  bool left_forks = false;  // they seem to have let go, and are blamed once it is overdue

  bool is_on(const Snapshot& snapshot, const NvmlGpu& gpu) const;
  std::optional<uid_t> user() const;
};

struct SlowRelease {
  Releasing releasing;
  bool is_stuck = false;
  const char* name() const { return is_stuck ? "stuck-releasing" : "releasing"; }
};

// A context on a GPU where the process has next to nothing, while it works on another.
struct StrayContext {
  const LedgerGpu* works_on = nullptr;
  const LedgerGpu* stray = nullptr;
  static const char* name() { return "stray-context"; }
};

// The pointers lead into the snapshot.
struct Finding {
  std::variant<Leak, Growth, RanOut, PeakTooHigh, LeftHolder, InheritedHolder, OrphanedContext,
               CudaAfterFork, StuckExiting, Unkillable, SlowRelease, StrayContext>
      what;
  int pid = 0;
  const Ledger* ledger = nullptr;
  Ref stack = 0;  // in `ledger`
  ledger::Amount amount{};
  std::optional<uint64_t> baseline_bytes{};  // what the baseline has, if this is more
  std::vector<KeptBy> kept_by{};             // the chief one first, and then the largest
  std::vector<Finding> lines{};              // if it joins those of several lines with one keeper

  template <class What>
  const What* as() const {
    return std::get_if<What>(&what);
  }
  std::string_view kind() const {
    return std::visit([](const auto& one) { return one.name(); }, what);
  }
  std::span<const Finding> each_line() const { return lines.empty() ? std::span(this, 1) : lines; }
  bool is_warning() const {
    return as<Growth>() != nullptr && as<Growth>()->doubt != Growth::Doubt::kNone;
  }
};

}  // namespace cudaclean
