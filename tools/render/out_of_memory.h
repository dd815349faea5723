// The lines that explain a call that ran out of memory. The shim prints them around its own.
#pragma once

#include "holders/overview.h"
#include "memory/profile.h"
#include "observe/symbols.h"
#include "render/answer.h"

namespace cudaclean {

struct Portion {
  uint64_t bytes = 0;  // 0 if not known
  std::string what;
};

// Printable, and without its middle if it is longer: the end of a path or a command says the most.
std::string shortened(std::string_view text, size_t most);

// Printable, such as: step at train.py:41
std::string line_in_words(const Frame& frame);

// A line for each, the largest first. The last line sums up those past `most`.
std::string render_largest(std::vector<Portion> rows, size_t most, size_t indent = 2);

class Explanation {
 public:
  Explanation(const Ledger& ledger, const ledger::OutOfMemory& oom, Symbols& symbols);

  bool names_keeper() const { return !finding_.kept_by.empty(); }
  bool blames_others() const;

  std::string cause_and_fix() const;  // three lines
  // The line that asked, what the tensors were for, and the lines that held the most.
  std::string details(size_t most_lines) const;

 private:
  const ledger::OutOfMemory& oom_;
  Profile profile_;
  Finding finding_;
  Answer answer_;
};

// The line that asked, and the lines that held the most of the driver's memory on that GPU.
std::string render_driver_share(const Ledger& ledger, uint8_t gpu, Ref asker, Symbols& symbols);

// What OtherHolders gave at the out-of-memory failure. Empty if there was no other.
std::string render_holders_then(const Ledger& ledger);

// Who else than one process holds a GPU, and what `reap` could free.
class OtherHolders {
 public:
  OtherHolders(const Snapshot& snapshot, const std::vector<Holder>& holders, int pid,
               const std::string& uuid);

  const GpuRows& gpu() const { return gpu_; }
  std::string largest() const;  // empty if there is none
  std::string render(size_t most_rows) const;

 private:
  GpuRows gpu_;
  std::vector<Portion> rows_;
};

}  // namespace cudaclean
