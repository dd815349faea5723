// What a run held at its peak, and how two peaks differ. They are plain values, because one of the
// two usually comes from a file.
#pragma once

#include <algorithm>
#include <compare>
#include <optional>
#include <string>
#include <vector>

#include "finding/roles.h"
#include "observe/ledger.h"

namespace cudaclean {

// What took memory below a line. It has no line numbers, so edits do not change it.
struct Taker {
  std::optional<TensorRole> role{};  // none for memory straight from the driver
  bool is_backward = false;
  std::string module{};   // the class of the innermost `forward`
  std::string library{};  // the package or library that the line called
  std::string caller{};   // the function that called the line's, where nothing else is known

  auto operator<=>(const Taker&) const = default;
};

struct Share {
  uint64_t bytes = 0;
  const Ledger* ledger = nullptr;  // null if it was read from a file
  Ref stack = 0;                   // the largest, in `ledger`
};

struct PeakLine {
  std::string file{};  // the binary if there is no debug information; empty if there is no stack
  uint32_t line = 0;
  std::string function{};
  std::string source{};  // empty if it could not be read
  std::map<Taker, Share> parts{};

  uint64_t bytes() const {
    uint64_t sum = 0;
    for (const auto& [taker, share] : parts) sum += share.bytes;
    return sum;
  }
};

struct Peak {
  uint64_t bytes = 0;        // on one GPU
  bool has_lines = false;    // earlier releases stored only `bytes`
  bool is_whole = true;      // its ledgers were complete
  bool sees_tensors = true;  // in every pool that was used
  uint64_t processes = 0;    // that shared the GPU then
  Roles roles{};
  uint64_t driver_bytes = 0;  // taken from the driver, and not for a pool whose tensors are seen
  uint64_t unused_bytes = 0;  // in those pools
  std::vector<PeakLine> lines{};  // by file and line
};

struct Change {
  uint64_t before = 0;
  uint64_t after = 0;

  bool grew() const { return after > before; }
  uint64_t size() const { return std::max(before, after) - std::min(before, after); }
  int64_t bytes() const { return static_cast<int64_t>(after - before); }
};

struct LineChange {
  std::optional<PeakLine> before;  // none if it held nothing at that peak
  std::optional<PeakLine> after;
  Change change;
  std::vector<std::pair<Taker, Change>> parts;  // those that changed, the largest change first

  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): a change has at least one
  const PeakLine& latest() const { return after ? *after : *before; }
};

struct PeakChange {
  Peak before;
  Peak after;
  std::vector<LineChange> lines;  // those that changed, the largest change first

  bool has_lines() const { return before.has_lines && after.has_lines; }
  Change unused() const { return {before.unused_bytes, after.unused_bytes}; }
  // Null if no line grew.
  const LineChange* largest_increase() const {
    const auto found =
        std::ranges::find_if(lines, [](const LineChange& line) { return line.change.grew(); });
    return found != lines.end() ? &*found : nullptr;
  }
};

}  // namespace cudaclean
