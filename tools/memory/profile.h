// One process's memory, as every command reads it. Tensors and the driver's allocations are both
// samples. This folder has only pure functions of values.
#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <set>

#include "finding/roles.h"
#include "observe/own_code.h"
#include "pinned.h"

namespace cudaclean {

using ledger::Amount;

// 0 if it fell.
inline uint64_t gain(uint64_t from, uint64_t to) { return to - std::min(from, to); }

enum class Moment { kNow, kPeak, kFailure };

// What one stack made on one GPU.
struct Sample {
  Ref id = 0;  // its place in its file
  Ref stack = 0;
  uint8_t gpu = ledger::kNoGpu;
  std::optional<ledger::Kind> kind{};  // of the driver's memory; none for tensors
  const PoolRow* pool = nullptr;       // whose tensors these are, or who asked the driver
  uint8_t flags = 0;                   // as in TensorSite

  Amount live{};
  Amount swept{};    // freed only by the end of its context
  Amount high{};     // the most that it has held
  Amount at_peak{};  // of the process; it has no count
  Amount at_oom{};
  Amount at_end{};  // when the process last allocated: what main() then frees was kept to the end
  uint64_t made = 0;
  ledger::Floor floor{};

  TensorRole role = TensorRole::kOther;
  // By Moment: what backward() holds only while it runs. That counts as activations.
  std::array<uint64_t, 3> passing{};
  uint64_t most_outlived = 0;    // at the end of a backward()
  uint64_t workspace_bytes = 0;  // of that, what is no gradient
  bool is_from_file = false;     // read from a checkpoint, and not into a model
  Amount from_failed_step{};     // these two are parts of at_oom; see the files' formats
  uint64_t unused_at_oom = 0;
  std::string_view module{};   // the class of the innermost `forward`
  std::string_view library{};  // that asked the driver, if the user's code did not

  const Frame* own = nullptr;    // the user's line, the same object for all of its samples
  const Frame* inner = nullptr;  // the innermost line that is no framework's
  size_t thread_root = 0;        // stands for the outermost Python function
  bool asked_by_user = false;    // the user's own code called the driver
  bool holds_tensors = false;    // segments of a pool whose tensors are samples too

  bool is_tensor() const { return !kind; }
  bool is_in(ledger::Account account) const { return kind && account_of(*kind) == account; }
  bool has(ledger::TensorSite::Flag flag) const { return (flags & flag) != 0; }
  bool is_backward() const {
    return pool == &row_of(Framework::kPyTorch) && has(ledger::TensorSite::kForCaller);
  }
  Amount at(Moment moment) const {
    return moment == Moment::kNow ? live : moment == Moment::kPeak ? at_peak : at_oom;
  }
  Amount unfreed() const { return live + swept; }
};

// The samples of one line of the user's, GPU, pool and kind.
struct Line {
  Amount amount{};
  std::vector<const Sample*> samples;  // the largest first
  const Sample& largest() const { return *samples.front(); }
};

// It points into the ledger. A native frame has a line only if its stack was resolved before.
class Profile : Pinned {
 public:
  explicit Profile(const Ledger& ledger);

  const Ledger& ledger() const { return ledger_; }
  const std::vector<Sample>& samples() const { return samples_; }       // each file's in its order
  const Sample& sample_of(const ledger::Allocation& allocation) const;  // empty if its site is lost
  // The pools that were used, and whose tensors are not among the samples.
  const std::set<const PoolRow*>& unseen_pools() const { return unseen_pools_; }

  // Largest first, and none that is empty.
  std::vector<Line> lines(const std::function<Amount(const Sample&)>& amount_of) const;

 private:
  void add_lines(Sample& sample);

  const Ledger& ledger_;
  std::vector<Sample> samples_;
  std::map<std::pair<std::string, uint64_t>, Frame> places_;
  std::set<const PoolRow*> unseen_pools_;
};

}  // namespace cudaclean
